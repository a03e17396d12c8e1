"""System checks. The app registers these two functions, which run all the others."""

from typing import Any

from django.core.checks import CheckMessage
from django.core.exceptions import ImproperlyConfigured

from django_idempotency.checks import deployment, options, project
from django_idempotency.checks.messages import HINTS, distinct, message
from django_idempotency.options import get_settings
from django_idempotency.routes import write_routes

__all__ = ["HINTS", "check_configuration", "check_deployment"]


def check_configuration(**kwargs: Any) -> list[CheckMessage]:
    try:
        get_settings()
    except ImproperlyConfigured as error:
        # Stop here, because every other check needs a valid setting.
        return [message("E001", error)]
    routes = write_routes()
    return distinct(
        [
            *options.check_setting(),
            *options.check_routes(routes),
            *project.check_sqlite(),
            *project.check_routers(routes),
            *project.check_tenants(),
            *project.check_cors(routes),
        ]
    )


def check_deployment(**kwargs: Any) -> list[CheckMessage]:
    return distinct(
        [*deployment.check_retention(), *deployment.check_schedule(), *deployment.check_recovery()]
    )
