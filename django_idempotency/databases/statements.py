"""What a statement does, as far as its text can tell."""

import re
from collections.abc import Iterable
from typing import Any

# Quoted text and comments, in which a keyword or a semicolon means nothing.
INERT = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/|\$(\w*)\$.*?\$\1\$""", re.DOTALL)
# The first word of a statement, after any brackets and MariaDB settings.
FIRST_WORD = re.compile(r"(?:^|;)(?:[\s(]|SET\s+STATEMENT\b.*?\bFOR\b)*+(\w+|[^;])", re.DOTALL)
HARMLESS = {
    *("EXPLAIN", "SELECT", "SHOW", "TABLE", "VALUES"),
    *("BEGIN", "PRAGMA", "RELEASE", "ROLLBACK", "SAVEPOINT", "SET"),
}
WRITING_CLAUSE = re.compile(r"\b(INSERT|DELETE|MERGE|(?<!FOR )(?<!KEY )UPDATE)\s")
WRITING_FUNCTION = re.compile("DJANGO_IDEMPOTENCY_SAVE|PG_NOTIFY")
LOCKING_CLAUSE = re.compile(
    r"\bFOR\s+(NO\s+)?(KEY\s+)?(UPDATE|SHARE)\b|\bIN\s+SHARE\s+MODE\b|_ADVISORY_XACT_LOCK"
)
CLAIM = re.compile(
    r"(SET STATEMENT .*? FOR )?(INSERT INTO|SELECT( .*? FROM)?) `?django_idempotency_(key|take)"
)
SAVEPOINT = re.compile(r"(?P<rollback>ROLLBACK TO )?SAVEPOINT .(?P<name>\w+)")
SETS = re.compile(r"(^|;|\*/|\n)\s*SET\s|set_config", re.IGNORECASE)
# A function that is called for its effect, as in SELECT charge(7), and is not a built-in one.
CALL = re.compile(
    r"\s*(DO|CALL)\b|\s*SELECT\s+(\*\s+FROM\s+)?"
    r"(?!pg_|django_idempotency|(COUNT|SUM|MIN|MAX|AVG|COALESCE|nextval|current_setting|set_config)\b)"
    r"[\w.]+\s*\(",
    re.IGNORECASE,
)


def is_claim(sql: str) -> bool:
    """Whether this takes a key, which is no effect unless that operation goes on to run."""
    return bool(CLAIM.match(sql))


def is_write(sql: str) -> bool:
    """What is not known to be harmless is a write."""
    code = _keywords(sql)
    return bool(WRITING_FUNCTION.search(code)) or any(
        WRITING_CLAUSE.search(code) if word == "WITH" else word not in HARMLESS
        for word in FIRST_WORD.findall(code)
    )


def is_call(sql: str) -> bool:
    return bool(CALL.match(sql))


def is_plain_read(sql: str) -> bool:
    """A quick test that passes the ORM's queries, so that they need no closer look."""
    return sql.startswith(('SELECT "', "SELECT `", "RELEASE")) and ";" not in sql


def wrote(sql: str, cursor: Any) -> bool:
    """Whether a statement that has just run changed anything. The usual ones are quick to judge."""
    # With RETURNING, SQLite counts rows only as they are fetched.
    if sql.startswith(("UPDATE", "DELETE")) and "RETURNING" not in sql and ";" not in sql:
        return bool(cursor.rowcount)
    return not is_claim(sql) and (sql.startswith("INSERT") or is_write(sql))


def words_in(statements: Iterable[str]) -> set[str]:
    return set(re.findall(r"\w+", " ".join(statements).lower()))


def is_lock(sql: str) -> bool:
    """Whether this takes a lock that lasts until the transaction ends."""
    return bool(LOCKING_CLAUSE.search(_keywords(sql)))


def setting_names(sql: str, params: object) -> list[str]:
    """Whatever in a ``SET`` or ``set_config()`` looks like a custom setting, such as app.tenant."""
    text = f"{sql} {params}".replace('"', "") if SETS.search(sql) else ""
    return re.findall(r"\w+(?:\.\w+)+", text)


def _keywords(sql: str) -> str:
    return "" if is_claim(sql) else INERT.sub(" ", sql).upper()
