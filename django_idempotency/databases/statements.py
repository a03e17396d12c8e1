"""Telling a statement that writes from one that does not, by its text."""

import re

# The first word of a statement, after any brackets, comments and MariaDB settings.
FIRST_WORD = re.compile(
    r"(?:[\s(]|/\*.*?\*/|--[^\n]*|SET\s+STATEMENT\b.*?\bFOR\b)*+(\w*)", re.DOTALL | re.IGNORECASE
)
READING = {"EXPLAIN", "SELECT", "SHOW", "TABLE", "VALUES"}
HARMLESS = READING | {"BEGIN", "PRAGMA", "RELEASE", "ROLLBACK", "SAVEPOINT", "SET"}
CLAIM = re.compile(
    r"(SET STATEMENT .*? FOR )?(INSERT INTO|SELECT \* FROM) django_idempotency_(key|take)"
)
WRITING_CLAUSE = re.compile(r"\b(INSERT|DELETE|MERGE|(?<!FOR )(?<!KEY )UPDATE)\s", re.IGNORECASE)


def is_claim(sql: str) -> bool:
    """Whether this takes a key, which is no effect unless that operation goes on to run."""
    return bool(CLAIM.match(sql))


def is_write(sql: str) -> bool:
    """What is not known to be harmless is a write. One inside a function call goes unseen."""
    if is_claim(sql):
        return False
    match = FIRST_WORD.match(sql)
    word = match[1].upper() if match else ""
    return bool(WRITING_CLAUSE.search(sql)) if word == "WITH" else word not in HARMLESS
