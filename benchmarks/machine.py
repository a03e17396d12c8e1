"""What a run was measured on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path
from statistics import median
from time import perf_counter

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


def conditions(lab: Lab) -> dict[str, float]:
    """The price of a round trip and of a durable commit, on which every ratio depends."""
    statements = {"round trip": "SELECT 1", "commit": "INSERT INTO probe DEFAULT VALUES"}
    seconds = {}
    with lab.connect("postgres") as connection:
        connection.execute("CREATE TABLE probe ()")
        for name, statement in statements.items():
            times = []
            for _ in range(200):
                started = perf_counter()
                connection.execute(statement)
                times.append(perf_counter() - started)
            seconds[name] = median(times)
    return seconds | {"load": os.getloadavg()[0]}
