"""What a run was measured on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from benchmarks.lab import Lab


def describe(lab: Lab) -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    settings = ("fsync", "synchronous_commit", "shared_buffers", "max_wal_size")
    server = [lab.value("postgres", "SHOW server_version").split()[0]]
    server += [f"{name} = {lab.value('postgres', f'SHOW {name}')}" for name in settings]
    libraries = ("Django", "djangorestframework", "psycopg-binary", "gunicorn")
    return {
        "Hardware": (
            f"{model[1] if model else platform.machine()}, {os.cpu_count()} logical cores, "
            f"{memory / 2**30:.0f} GiB"
        ),
        "System": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "PostgreSQL": ", ".join(server),
        "Libraries": ", ".join(f"{name} {version(name)}" for name in libraries),
    }
