from types import ModuleType

import pytest
from django.urls import path


@pytest.fixture
def serve(settings):
    """Make these patterns the URLconf. A bare view is served at /it/."""

    def serve(*entries):
        urls = ModuleType("urls")
        urls.urlpatterns = [path("it/", entry) if callable(entry) else entry for entry in entries]
        settings.ROOT_URLCONF = urls
        return urls.urlpatterns

    return serve
