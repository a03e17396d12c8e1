"""Finding the programs and drivers that some tests need."""

import os
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path


class Unavailable(Exception):
    """Something is not installed. This skips a test, or fails it when CI=true."""


def is_ci():
    return os.environ.get("CI") == "true"


def candidates(name):
    # Debian keeps servers off an ordinary user's PATH.
    versions = Path("/usr/lib/postgresql").glob("*/bin")
    for directory in [*os.get_exec_path(), "/usr/sbin", *sorted(versions, reverse=True)]:
        if found := shutil.which(name, path=directory):
            yield Path(found)


def program(name):
    for path in candidates(name):
        return path
    raise Unavailable(f"{name} is not installed")


def mysqld():
    """MariaDB installs a program of the same name."""
    for path in candidates("mysqld"):
        version = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
        if version and "MariaDB" not in version:
            return path.resolve()
    raise Unavailable("MySQL's mysqld is not on the PATH")


def require_driver(module, distribution):
    if find_spec(module) is None:
        raise Unavailable(f"{distribution} is not installed")
