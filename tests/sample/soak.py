"""Load for the soak: clients with colliding keys, killed workers, and the purge."""

import os
import random
import signal
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from http.client import HTTPException
from io import StringIO
from itertools import count
from typing import NamedTuple

from django.core.management import call_command
from django.db import connection
from django.utils import timezone

from demo.client import Client
from django_idempotency.models import IdempotencyKey
from tests.support.processes import wait_until

CLIENTS = 8
# Each company sends each key this often, and now and then with another amount.
SENDS = 5
AMOUNT, OTHER_AMOUNT = 10000, 25000


class Attempt(NamedTuple):
    company: int
    key: str
    amount: int


class Reply(NamedTuple):
    amount: int
    status: int
    is_replay: bool
    body: bytes


class Soak:
    def __init__(self, server, tokens, requests):
        self.server, self.requests = server, requests
        self.apis = {token.user.company_id: Client(server.port, token.key) for token in tokens}
        self.kill_every = max(50, requests // 400)
        self.purge_every = min(1000, requests // 10)
        self.random = random.Random(0)
        self.lock = threading.Lock()
        self.purge_is_due = threading.Event()
        self.attempts = self._plan()
        self.tally = Counter()
        self.replies = defaultdict(list)  # The final ones, by company and key.
        self.unanswered = {}
        self.workers, self.killed = set(), set()
        self.to_expire, self.expired = [], set()
        self.has_ended = False

    def run(self):
        with ThreadPoolExecutor(CLIENTS + 1) as threads:
            purging = threads.submit(self._keep_purging)
            try:
                for client in [threads.submit(self._be_a_client) for _ in range(CLIENTS)]:
                    client.result()
            finally:
                self.has_ended = True
                self.purge_is_due.set()
            purging.result()
        self._purge()

    def _plan(self):
        """Every company sends the same keys and bodies, close enough together to overlap."""
        for number in count():
            if self.tally["requests"] >= self.requests:
                return
            key = f"sale-{number}"
            attempts = [
                Attempt(company, key, OTHER_AMOUNT if self.random.random() < 0.1 else AMOUNT)
                for company in self.apis
                for _ in range(SENDS)
            ]
            self.random.shuffle(attempts)
            self.unanswered[key] = len(attempts)
            yield from attempts

    def _be_a_client(self):
        while not self.has_ended:
            with self.lock:
                attempt = next(self.attempts, None)
            if attempt is None:
                return
            reply = wait_until(lambda attempt=attempt: self._send(attempt), f"{attempt}")
            with self.lock:
                self.replies[attempt.company, attempt.key].append(reply)
                self.unanswered[attempt.key] -= 1
                # Half of the keys grow old once no client will send them again.
                if not self.unanswered[attempt.key] and attempt.key[-1] in "02468":
                    self.to_expire.append(attempt.key)

    def _send(self, attempt):
        """The final reply, or None if the client should retry."""
        body = {"customer": attempt.key, "net_amount": attempt.amount}
        try:
            answer = self.apis[attempt.company].post("/api/invoices/", attempt.key, body).answer()
        except (ConnectionError, HTTPException):
            answer = None
        with self.lock:
            self.tally["requests"] += 1
            if answer is None:
                self.tally["cut off"] += 1
            else:
                self.tally["replayed" if answer.is_replay else answer.status] += 1
                self.workers.add(int(answer.headers["Worker"]))
            if self.random.randrange(self.kill_every) == 0:
                self._kill_a_worker()
            if self.tally["requests"] % self.purge_every == 0:
                self.purge_is_due.set()
        if answer is None or answer.status == 409:
            return None
        return Reply(attempt.amount, answer.status, answer.is_replay, answer.body)

    def _kill_a_worker(self):
        self.workers -= self.killed
        if self.workers:
            pid = self.random.choice(sorted(self.workers))
            assert os.getpgid(pid) == self.server.pid
            os.kill(pid, signal.SIGKILL)
            self.killed.add(pid)

    def _keep_purging(self):
        try:
            while self.purge_is_due.wait() and not self.has_ended:
                self._purge()
                with self.lock:
                    self.purge_is_due.clear()
                if self.has_ended:
                    return
        finally:
            connection.close()

    def _purge(self):
        with self.lock:
            keys, self.to_expire = self.to_expire, []
        ids = list(IdempotencyKey.objects.filter(key__in=keys).values_list("id", flat=True))
        yesterday = timezone.now() - timedelta(days=1)
        IdempotencyKey.objects.filter(id__in=ids).update(expires_at=yesterday)
        self.expired.update(keys)
        call_command("idempotency_purge", stdout=(report := StringIO()))
        with self.lock:
            self.tally["purges"] += 1
            self.tally["purged"] += int(report.getvalue().split()[1])
