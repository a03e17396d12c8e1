"""Duplicates of a request that is still running."""

from concurrent.futures import ThreadPoolExecutor
from statistics import median
from threading import Barrier, Event, Thread
from time import perf_counter

from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks.project import client
from benchmarks.project.protected import View

is_running = Event()
threads = ThreadPoolExecutor(1000)  # It starts only as many as it needs.


class Endless(View):
    def post(self, request: Request) -> Response:
        is_running.set()
        Event().wait()  # Until the process ends.
        return Response()


def prepare() -> None:
    """Finish one request, to replay, and start one that keeps its key and its connection."""
    client.KINDS["first"]()
    finished, running = client.replayable[0], client.new_key()
    endless = client.application(Endless)
    Thread(target=client.post, args=(endless, running, 200), daemon=True).start()
    if not is_running.wait(30):
        raise RuntimeError("The first request did not start.")
    client.KINDS["replay"] = lambda: client.replay(*finished)
    client.KINDS["duplicate"] = lambda: client.post(endless, running, 409)[0]


def bursts(kinds: list[str], count: int) -> dict[str, float]:
    return {kind: _burst(([kind] * 10 + ["bare"]) * (count // 10)) for kind in kinds}


def _burst(kinds: list[str]) -> float:
    """Release all these requests at once. Gives the median time until a bare one is answered."""
    released: list[float] = []
    barrier = Barrier(len(kinds), action=lambda: released.append(perf_counter()))

    def send(kind: str) -> float:
        barrier.wait()
        client.KINDS[kind]()
        return perf_counter() - released[0]

    answered = zip(kinds, threads.map(send, kinds), strict=True)
    return median(seconds for kind, seconds in answered if kind == "bare")
