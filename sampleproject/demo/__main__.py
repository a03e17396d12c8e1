import signal
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from django.db import OperationalError

from demo import books, integrations, retries
from demo.narration import SomethingIsOff
from demo.stage import set_up


def main() -> str | None:
    """Play every scene, and return what went wrong, if anything."""
    # Unwind as Ctrl-C does, so that the server is stopped.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with TemporaryDirectory() as directory:
        log = Path(directory, "server.log")
        log.touch()
        try:
            with set_up(Path(directory), log) as stage:
                for play in [*retries.SCENES, *integrations.SCENES, *books.SCENES]:
                    play(stage)
        except OperationalError as error:
            return f"Cannot use the database. Check DATABASE_URL.\n{error}"
        except KeyboardInterrupt:
            return "Interrupted."
        except Exception as error:
            print(f"\nThe server's log:\n{log.read_text()}", file=sys.stderr)
            if isinstance(error, SomethingIsOff):
                return f"FAILED. This did not hold: {error}"
            raise
    print("\nEverything held.")
    return None


if __name__ == "__main__":
    sys.exit(main())
