"""Telling a statement that writes from one that does not, by its text."""

import re

# After any brackets and comments, and MariaDB's settings for one statement.
FIRST_WORD = re.compile(
    r"(?:[\s(]|/\*.*?\*/|--[^\n]*|SET\s+STATEMENT\b.*?\bFOR\b)*+(\w*)", re.DOTALL | re.IGNORECASE
)
HARMLESS = frozenset(
    [
        "BEGIN",
        "EXPLAIN",
        "PRAGMA",
        "RELEASE",
        "ROLLBACK",
        "SAVEPOINT",
        "SELECT",
        "SET",
        "SHOW",
        "TABLE",
        "VALUES",
    ]
)
WRITING_CLAUSE = re.compile(r"\b(INSERT|DELETE|MERGE|(?<!FOR )(?<!KEY )UPDATE)\s", re.IGNORECASE)


def is_write(sql: str) -> bool:
    """What is not known to be harmless is a write. One inside a function call goes unseen."""
    match = FIRST_WORD.match(sql)
    word = match[1].upper() if match else ""
    return bool(WRITING_CLAUSE.search(sql)) if word == "WITH" else word not in HARMLESS
