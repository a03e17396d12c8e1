"""Stopping a worker after it has written a row and before it commits, to pause or kill it."""

import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

PORT = "DEMO_BREAKPOINT_PORT"
PATIENCE = 60


def report(sender: type, **kwargs: object) -> None:
    """In the worker: if the demo is listening, say where we are, and wait until it hangs up."""
    address = ("127.0.0.1", int(os.environ[PORT]))
    with suppress(ConnectionError), socket.create_connection(address) as connection:
        connection.sendall(f"{os.getpid()} {sender.__name__}\n".encode())
        connection.recv(1)


class Worker:
    """A process that is waiting at a breakpoint."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        connection.settimeout(PATIENCE)
        with connection.makefile() as lines:
            pid, self.model = lines.readline().split()
        self.pid = int(pid)

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        self.connection.recv(1)  # Returns when the process is gone.


class Breakpoints:
    """In the demo. The port stays reserved, and takes connections only while it is armed."""

    def __init__(self) -> None:
        self.reservation = _bound(0)
        self.port: int = self.reservation.getsockname()[1]

    def close(self) -> None:
        self.reservation.close()

    def arm(self, model: str, skip: int = 0) -> "Trap":
        return Trap(_bound(self.port), model, skip)


class Trap:
    def __init__(self, listener: socket.socket, model: str, skip: int) -> None:
        self.listener, self.model, self.skip = listener, model, skip
        listener.settimeout(PATIENCE)
        listener.listen()

    @contextmanager
    def caught(self) -> Iterator[Worker]:
        """Wait for one worker to save the model. It goes on when the block ends."""
        with self.listener:
            while True:
                with self.listener.accept()[0] as connection:
                    worker = Worker(connection)
                    self.skip -= worker.model == self.model
                    if self.skip < 0:
                        self.listener.close()
                        yield worker
                        return


def _bound(port: int) -> socket.socket:
    bound = socket.socket()
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    bound.bind(("127.0.0.1", port))
    return bound
