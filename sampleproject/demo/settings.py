from config.settings import *  # noqa: F403
from config.settings import DJANGO_IDEMPOTENCY, INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS, "demo"]
# The demo cannot wait 15 minutes for its checkout to be recovered.
DJANGO_IDEMPOTENCY = {**DJANGO_IDEMPOTENCY, "RECOVER_AFTER": 0}
