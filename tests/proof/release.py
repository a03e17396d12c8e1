"""A worker that runs the last release, as some do during a deploy.

The release is a file here, so that a shallow clone has it too. It was made by:

    git archive --format=zip -9 -o tests/proof/release-6a335ea.zip 6a335ea django_idempotency
"""

import os
import subprocess
import sys
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

ARCHIVE = Path(__file__).with_name("release-6a335ea.zip")


def start(worker):
    """Give a ``Worker`` a process that has never imported today's package."""
    worker.pipe, far_end = Pipe()
    with far_end:
        return subprocess.Popen(
            [sys.executable, "-m", __name__, str(far_end.fileno())],
            cwd=Path(__file__).parents[2],
            pass_fds=[far_end.fileno()],
        )


def configure(database, stage):
    from django.conf import settings
    from django.db import connection

    connection.close()
    connection.settings_dict.update(database)
    settings.ROOT_URLCONF, settings.MIDDLEWARE, settings.PROOF_STAGE = "tests.proof.urls", [], stage
    return sys.modules["django_idempotency"].__file__


def send_each(keys):
    from tests.proof.entrances import send

    return [(key, send("view", key)) for key in keys]


if __name__ == "__main__":
    sys.path.insert(0, str(ARCHIVE))
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    import django

    django.setup()
    from tests.proof.workers import _serve

    _serve(Connection(int(sys.argv[1])), None)
