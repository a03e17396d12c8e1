"""One contender's process. It reads a command from each line of its input, and answers in JSON."""

import json
import sys
from importlib.metadata import version
from typing import Any

import psycopg
from django.core.management import call_command
from django.db import connection
from django.utils.module_loading import import_string

from benchmarks.project import wsgi
from benchmarks.project.client import FIRSTS, REPLAYS, Client
from benchmarks.project.settings import CONTENDER

client = Client()


def run(kinds: list[str], count: int) -> dict[str, list[float]]:
    """Time ``count`` requests of each kind, after one that refills the processor's caches."""
    return {kind: [client.send(kind) for _ in range(count + 1)][1:] for kind in kinds}


def first_requests(count: int) -> list[float]:
    """With none left out, for the sake of the slowest."""
    return [client.send("first") for _ in range(count)]


def sent() -> dict[str, int]:
    replays = sum(client.sent[kind] for kind in REPLAYS)
    keys = sum(client.sent[kind] for kind in FIRSTS)
    return {"writes": client.sent.total() - replays, "keys": keys}


def versions() -> dict[str, str]:
    return {
        "django": version("django"),
        "drf": version("djangorestframework"),
        "psycopg": f"{psycopg.__version__} ({psycopg.pq.__impl__})",
    }


def disconnect() -> None:
    connection.close()


def answer(command: str, arguments: dict[str, Any]) -> object:
    """A command is a function here, or a dotted path to one in a module beside this."""
    if "." in command:
        return import_string(f"benchmarks.project.{command}")(client, **arguments)
    return globals()[command](**arguments)


if __name__ == "__main__":
    call_command("migrate", run_syncdb=True, verbosity=0)
    wsgi.view_class(CONTENDER.view).create_schema()
    for line in sys.stdin:
        print(json.dumps(answer(*json.loads(line))), flush=True)
