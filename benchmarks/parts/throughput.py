"""First requests a second under gunicorn, from several clients at once."""

import socket
import subprocess
import uuid
from argparse import Namespace, _ArgumentGroup
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import cycle
from statistics import median
from time import perf_counter
from typing import Any

from benchmarks.contenders import CONTENDERS, PEERS, US
from benchmarks.environments import ROOT
from benchmarks.figures import ratio
from benchmarks.lab import BenchmarkError, Lab, Worker
from benchmarks.workload import BODY, PATH, TOKENS

BARE = "bare"
HEAD = (
    f"POST {PATH} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n"
    f"Content-Type: application/json\r\nContent-Length: {len(BODY)}\r\n"
    "Authorization: {token}\r\nIdempotency-Key: {key}\r\n\r\n"
)


def add_arguments(group: _ArgumentGroup) -> None:
    group.add_argument("--workers", type=int, default=2, help="gunicorn's processes")
    group.add_argument("--clients", type=int, default=4, help="at once")
    group.add_argument("--load-rounds", type=int, default=12, help="turns for each server")
    group.add_argument("--seconds", type=float, default=0.5, help="in a turn")
    group.add_argument(
        "--rivals",
        nargs="*",
        choices=[peer.name for peer in PEERS],
        default=["django-idempotency-key", "justonce"],
        metavar="PEER",
        help="the table's best peers, on Redis and in SQL",
    )


def measure(lab: Lab, args: Namespace) -> dict[str, Any]:
    names = [BARE, US.name, *args.rivals]
    rates: dict[str, list[float]] = defaultdict(list)
    answers: dict[str, Counter[bytes]] = defaultdict(Counter)
    with ExitStack() as stack:
        contenders = [US if name == BARE else CONTENDERS[name] for name in names]
        workers = dict(zip(names, lab.workers(stack, contenders), strict=True))
        ports = {
            name: stack.enter_context(_gunicorn(worker, name == BARE, args.workers))
            for name, worker in workers.items()
        }
        for number in range(-2, args.load_rounds):  # The first two warm up.
            for name in reversed(names) if number % 2 else names:
                statuses, seconds = _load(ports[name], args.clients, args.seconds)
                answers[name] += statuses
                if number >= 0:
                    rates[name].append(statuses[b"201"] / seconds)
        for name, worker in workers.items():
            created = answers[name][b"201"]
            payments = worker.value("SELECT count(*) FROM project_payment")
            if not created or payments != created:
                raise BenchmarkError(f"{name} wrote {payments} payments for {answers[name]}.")
            if name != BARE and worker.stored_keys() < created:
                raise BenchmarkError(f"{name} did not store every key.")
    rows = {
        name: {
            "rate": median(rates[name]),
            "ratio": ratio(rates[name], rates[BARE]),
            "refused": {code.decode(): n for code, n in answers[name].items() if code != b"201"},
        }
        for name in names
    }
    return {"workers": args.workers, "clients": args.clients, "rows": rows}


@contextmanager
def _gunicorn(worker: Worker, bare: bool, processes: int) -> Iterator[int]:
    application = f"benchmarks.project.wsgi:{'bare' if bare else 'contender'}"
    # Listening already, so the first clients wait in its queue until gunicorn is up.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = [f"--bind=fd://{listener.fileno()}", f"--workers={processes}"]
        server = subprocess.Popen(
            [worker.python, "-m", "gunicorn", *options, "--log-level=error", application],
            cwd=ROOT,
            env=worker.environ,
            pass_fds=[listener.fileno()],
        )
        port = listener.getsockname()[1]
    try:
        yield port
    finally:
        server.terminate()
        server.wait()


def _load(port: int, clients: int, seconds: float) -> tuple[Counter[bytes], float]:
    started = perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        futures = [pool.submit(_post_until, port, started + seconds) for _ in range(clients)]
    elapsed = perf_counter() - started
    return Counter(status for future in futures for status in future.result()), elapsed


def _post_until(port: int, deadline: float) -> list[bytes]:
    """On bare sockets, as the clients take their processor time from the server."""
    statuses, tokens = [], cycle(TOKENS)
    while perf_counter() < deadline:
        with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
            connection.sendall(HEAD.format(token=next(tokens), key=uuid.uuid4()).encode() + BODY)
            with connection.makefile("rb") as answer:
                statuses.append(answer.read()[len("HTTP/1.1 ") :][:3])
    return statuses
