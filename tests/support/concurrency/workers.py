"""Forked processes, each with a database connection of its own."""

import gc
import multiprocessing
import os
import signal
import traceback
from concurrent.futures import ThreadPoolExecutor

from django.conf import settings
from django.db import connection, connections

from tests.support.concurrency import stage
from tests.support.databases import database_settings

FORK = multiprocessing.get_context("fork")


class Died(Exception):
    """The worker ended without answering."""


class Worker:
    """Runs the calls that it is sent, one after the other."""

    def __init__(self, url=None):
        disconnect()  # A socket must not be shared with the child.
        self.pipe, far_end = FORK.Pipe()
        self.process = FORK.Process(target=_serve, args=(far_end, url), daemon=True)
        self.process.start()
        far_end.close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
        self.pipe.close()

    def start(self, function, /, *args, **kwargs):
        self.pipe.send((function, args, kwargs))
        return self

    def result(self, patience=stage.PATIENCE):
        if not self.pipe.poll(patience):
            raise TimeoutError("The worker did not answer.")
        try:
            value, failure = self.pipe.recv()
        except EOFError:
            self.process.join()
            raise Died(self.process.exitcode) from None
        assert failure is None, f"In the worker:\n{failure}"
        return value

    def call(self, function, /, *args, **kwargs):
        return self.start(function, *args, **kwargs).result()

    def has_answered(self):
        return self.pipe.poll()

    def freeze(self):
        os.kill(self.process.pid, signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        os.kill(self.process.pid, signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.join()


class Crowd:
    """Calls that start together, each in its own thread, spread over several processes."""

    def __init__(self, workers, calls):
        self.workers = workers
        for number, worker in enumerate(workers):
            worker.start(_in_threads, calls[number :: len(workers)])
        stage.wait("start", len(calls))
        stage.release("start")

    def results(self):
        return [result for worker in self.workers for result in worker.result()]


def disconnect():
    for each in connections.all(initialized_only=True):
        each.close()
        if each.alias in getattr(each, "_connection_pools", ()):
            each.close_pool()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def _serve(pipe, url):
    gc.freeze()  # A collection would copy every page of the parent.
    if url:
        settings.DATABASES["default"] = database_settings(url)
        connections.settings = connections.configure_settings(settings.DATABASES)
        del connections["default"]
    while True:
        function, args, kwargs = pipe.recv()
        try:
            pipe.send((function(*args, **kwargs), None))
        except Exception:
            pipe.send((None, traceback.format_exc()))


def _in_threads(calls):
    def run(call):
        connection.ensure_connection()
        stage.hold("start")
        try:
            return call()
        finally:
            stage.mark("answered")
            connection.close()

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(run, calls))
