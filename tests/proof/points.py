"""Finding every point at which a process is about to talk to its database, or just has."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from django.db import connections
from django.db.backends.utils import CursorWrapper


@contextmanager
def at_every_point(visit):
    """Call ``visit("before" or "after", statement)``. The statements themselves run as ever."""

    def around(owner, name, label=None):
        original = getattr(owner, name)

        def wrapper(self, *args, **kwargs):
            statement = label or " ".join(str(args[0]).split())
            visit("before", statement)
            value = original(self, *args, **kwargs)
            visit("after", statement)
            return value

        return patch.object(owner, name, wrapper)

    connection = connections["default"]
    connection.ensure_connection()
    with ExitStack() as stack:
        stack.enter_context(around(CursorWrapper, "_execute"))
        stack.enter_context(around(CursorWrapper, "_executemany"))
        stack.enter_context(around(type(connection), "_commit", "COMMIT"))
        stack.enter_context(around(type(connection), "_rollback", "ROLLBACK"))
        yield
