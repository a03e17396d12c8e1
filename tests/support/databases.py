"""A database configuration as one URL, which a child process can be handed.

The query string becomes ``OPTIONS``, as in ``?server_side_binding=true``. These are special:

``isolation_level=repeatable_read``   or ``serializable``
``pool=true``                         Django's psycopg pool
``pgbouncer=true``                    no server-side cursors, as Django asks behind PgBouncer
``driver=psycopg2``                   or ``pymysql`` or ``mysql-connector``
"""

import os
from urllib.parse import urlsplit

import dj_database_url
from django.db import connections

from tests.support import drivers


def configured_url():
    return os.environ.get("DATABASE_URL") or "sqlite://:memory:"


def database_settings(url):
    """An entry of ``DATABASES``."""
    config = dj_database_url.parse(url)
    options = config.setdefault("OPTIONS", {})
    if "driver" in options:
        drivers.use(options.pop("driver"), config)
    if "isolation_level" in options and config["ENGINE"].endswith("postgresql"):
        from django.db.backends.postgresql.psycopg_any import IsolationLevel

        options["isolation_level"] = IsolationLevel[options["isolation_level"].upper()]
    if options.get("pool"):
        options["pool"] = {"min_size": 1, "max_size": 40}  # Races need a connection a thread.
    config["DISABLE_SERVER_SIDE_CURSORS"] = options.pop("pgbouncer", False)
    return config


def with_name(url, name):
    """The URL of another database on the same server, configured alike."""
    parts = urlsplit(url)
    host = "" if parts.scheme == "sqlite" else parts.netloc
    return f"{parts.scheme}://{host}/{name}" + (f"?{parts.query}" if parts.query else "")


def url_of(alias="default"):
    """The DATABASE_URL with which a child process reaches this run's test database."""
    return with_name(configured_url(), connections[alias].settings_dict["NAME"])
