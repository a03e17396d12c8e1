"""A virtual environment for each peer, kept between runs."""

import hashlib
import re
import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path

from benchmarks.contenders import Contender

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".venv-peers"
RESULTS = ROOT / "build" / "benchmark.json"

# Peers get the releases that this environment has, unless they pin another.
SHARED = ["django", "djangorestframework", "gunicorn", "psycopg", "psycopg-binary"]


def python_for(contender: Contender) -> Path:
    if not contender.requirements:
        return Path(sys.executable)
    pinned = [re.split(r"[\[=]", requirement)[0] for requirement in contender.requirements]
    shared = [f"{name}=={version(name)}" for name in SHARED if name not in pinned]
    requirements = [*contender.requirements, *shared]
    digest = hashlib.sha256(repr([sys.version, requirements]).encode()).hexdigest()[:8]
    directory = CACHE / f"{pinned[0]}-{digest}"
    python, complete = directory / "bin" / "python", directory / "complete"
    if not complete.exists():
        print(f"Installing {pinned[0]} in {directory}", file=sys.stderr)
        venv.create(directory, clear=True, symlinks=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        complete.touch()
    return python
