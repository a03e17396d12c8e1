"""django-axes in front of DRF's own token view."""

import pytest

from tests.support.deployment.sites import Site

pytestmark = pytest.mark.usefixtures("own_connections")

CREATE_USERS = """
from django.contrib.auth.models import User
for name in ("none", "same", "new"):
    User.objects.create_user(name, password="right")
"""


@pytest.mark.slow
@pytest.mark.parametrize("path", ["/token/", "/protected-token/"])
def test_the_lockout_engages_with_keys_and_without(tmp_path, path):
    site = Site(
        tmp_path,
        DATABASES={"default": f"sqlite:///{tmp_path}/db.sqlite3"},
        ROOT_URLCONF="tests.support.deployment.project.logins",
        MORE_APPS=["axes", "rest_framework.authtoken"],
        MIDDLEWARE=["axes.middleware.AxesMiddleware"],
        AUTHENTICATION_BACKENDS=[
            "axes.backends.AxesStandaloneBackend",
            "django.contrib.auth.backends.ModelBackend",
        ],
        AXES_LOCKOUT_PARAMETERS=["username"],
        AXES_ENABLE_ADMIN=False,
    )
    site.manage("migrate")
    site.manage("shell", "-c", CREATE_USERS)

    def log_in(name, password):
        key = {"none": None, "same": "key", "new": password}[name]
        body = {"username": name, "password": password}
        return site.request("POST", path, data=body, headers={"Idempotency-Key": key}).status_code

    with site.serving():
        bare, *keyed = (
            [log_in(name, password) for password in ("a", "b", "c", "right")]
            for name in ("none", "same", "new")
        )
        assert 200 not in bare
        assert keyed == [bare, bare]
        site.manage("axes_reset")
        assert log_in("none", "right") == 200
