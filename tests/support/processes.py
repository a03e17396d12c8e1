"""Child processes that are waited for, and always stopped."""

import os
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

PATIENCE = 90  # Seconds. Only a failing test waits this long.


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, what):
    """The first true value of ``condition()``."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting for {what}.")
        time.sleep(0.02)
    return value


class Process:
    """A command in a process group of its own, with its output in a file."""

    def __init__(self, command, log, **options):
        self.command = [str(part) for part in command]
        self.log = Path(log)
        with self.log.open("ab") as output:
            self.offset = output.tell()
            self.popen = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **options,
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()

    def output(self):
        return self.log.read_bytes()[self.offset :].decode(errors="replace")

    def wait_until(self, condition, what):
        """Like ``wait_until``, but gives up as soon as the process has ended."""

        def holds():
            has_ended = self.popen.poll() is not None
            value = condition()
            if has_ended and not value:
                raise RuntimeError(f"{self.command[0]} ended before {what}:\n{self.output()}")
            return value

        try:
            return wait_until(holds, what)
        except TimeoutError as error:
            error.add_note(self.output())
            raise

    def wait_for(self, text):
        self.wait_until(lambda: text in self.output(), f"the output {text!r}")

    def stop(self, how=signal.SIGKILL):
        """Signal the process and wait for it, then kill what is left of its group."""
        if self.popen.returncode is not None:
            return
        if how != signal.SIGKILL:
            self.popen.send_signal(how)
            with suppress(subprocess.TimeoutExpired):
                self.popen.wait(PATIENCE)
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()
