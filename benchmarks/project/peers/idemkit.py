# mypy: disable-error-code="import-not-found"
"""Its DRF mixin, scoped by user. A backend connects when it is first used."""

import asyncio
from typing import Any

from idemkit import HttpConfig, PostgresBackend, RedisBackend
from idemkit.backends.postgres import init_pg
from idemkit.contrib.drf import idempotent_view

from benchmarks.project.settings import BENCH_DATABASE_URL, BENCH_REDIS_URL
from benchmarks.project.views import Bare

Idempotent: Any = idempotent_view(
    backend=(
        RedisBackend.from_url(BENCH_REDIS_URL)
        if BENCH_REDIS_URL
        else PostgresBackend.from_url(BENCH_DATABASE_URL)
    ),
    config=HttpConfig(scope=lambda request: str(request.user.pk)),
)


class OnRedis(Idempotent, Bare):  # type: ignore[misc]
    pass


class OnPostgreSQL(Idempotent, Bare):  # type: ignore[misc]
    @classmethod
    def create_schema(cls) -> None:
        asyncio.run(init_pg(BENCH_DATABASE_URL))
