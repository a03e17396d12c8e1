"""Choosing a database driver other than the one that Django prefers, and telling which is in use.

A test that must know asks ``driver()``, or has the mark ``drivers("psycopg2")``.
"""

import sys

from django.db import connections

# By the top-level module of the driver's own connection class.
NAMES = {
    "MySQLdb": "mysqlclient",
    "mysql": "mysql-connector",
    "psycopg": "psycopg",
    "psycopg2": "psycopg2",
    "pymysql": "pymysql",
    "sqlite3": "sqlite3",
}
DEFAULTS = {"mysql": "mysqlclient", "postgresql": "psycopg", "sqlite": "sqlite3"}


def use(name, config):
    """Make Django take this driver for ``config``, an entry of ``DATABASES``.

    It has to happen before Django loads its back end, so in the settings.
    """
    if name == "psycopg2":
        # Django takes psycopg 3 if it can import it. None makes that import fail.
        sys.modules.setdefault("psycopg", None)
    elif name == "pymysql":
        import pymysql

        pymysql.install_as_MySQLdb()
    elif name == "mysql-connector":
        config["ENGINE"] = "mysql.connector.django"
    else:
        raise ValueError(f"driver must be psycopg2, pymysql or mysql-connector, not {name!r}.")


def driver(alias="default"):
    """The name of the driver that Django has loaded. This needs no connection."""
    return NAMES[connections[alias].Database.__name__.partition(".")[0]]
