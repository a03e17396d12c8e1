"""The sample project's settings, on a test database. Choose them with pytest's --ds."""

import os
import tempfile
from pathlib import Path

from config.settings import *  # noqa: F403
from config.settings import DATABASES

_name = f"test_sample_{os.getpid()}"
if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    # A file, so that the server's workers can open it.
    _name = str(Path(tempfile.gettempdir(), f"{_name}.sqlite3"))
    DATABASES["default"]["NAME"] = ":memory:"
DATABASES["default"]["TEST"] = {"NAME": _name}

# Whatever broker the environment names, tasks run in this process.
CELERY_TASK_ALWAYS_EAGER = True
