"""Who is measured, and how each is installed and configured."""

from dataclasses import dataclass, field
from typing import Any

REDIS = "redis"
# In a contender's settings, this stands for the address of its Redis server.
REDIS_URL = "<redis-url>"


@dataclass(frozen=True)
class Contender:
    name: str
    view: str  # A dotted path under benchmarks.project.
    store: str  # The table that must fill with keys, or REDIS.
    requirements: tuple[str, ...] = ()  # Only peers have any.
    apps: tuple[str, ...] = ()
    middleware: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    database: dict[str, Any] = field(default_factory=dict)
    replay_status: int = 201


US = Contender(
    "django-idempotency", "protected.View", "django_idempotency_key", apps=("django_idempotency",)
)

IDEMKIT = ("idemkit[redis,postgres]==1.0.2", "redis==8.2.1", "asyncpg==0.32.0")
PEERS = [
    Contender(
        "django-idempotency-key",
        "views.Bare",
        REDIS,
        ("django-idempotency-key==1.3.0", "django-redis==7.0.0", "redis==8.2.1"),
        middleware=("idempotency_key.middleware.IdempotencyKeyMiddleware",),
        # Its default store and lock live in one process's memory, and a cache's default
        # timeout would drop keys in mid-run.
        settings={
            "CACHES": {
                "default": {
                    "BACKEND": "django_redis.cache.RedisCache",
                    "LOCATION": REDIS_URL,
                    "TIMEOUT": None,
                }
            },
            "IDEMPOTENCY_KEY": {
                "STORAGE": {"CLASS": "idempotency_key.storage.CacheKeyStorage"},
                "LOCK": {
                    "CLASS": "idempotency_key.locks.redis.MultiProcessRedisLock",
                    "LOCATION": REDIS_URL,
                },
            },
        },
        replay_status=409,
    ),
    Contender("justonce", "peers.justonce.View", "justonce_keys", ("justonce[django]==0.2.0",)),
    Contender("idemkit-redis", "peers.idemkit.OnRedis", REDIS, IDEMKIT),
    Contender("idemkit-postgresql", "peers.idemkit.OnPostgreSQL", "idemkit_records", IDEMKIT),
    Contender(
        "drf-idempotency",
        "views.Bare",
        "drf_idempotency_idempotencyrecord",
        ("drf-idempotency==1.0.0", "django==5.2.20"),  # It refuses later releases of Django.
        apps=("drf_idempotency",),
        middleware=("drf_idempotency.middleware.IdempotencyMiddleware",),
        settings={"IDEMPOTENCY": {"BACKEND": "drf_idempotency.backends.database.DatabaseBackend"}},
    ),
    Contender(
        "djangorestframework-idempotency-key",
        "peers.rest_framework_idempotency_key.View",
        "idempotency_key",
        ("djangorestframework-idempotency-key==1.0.3", "data-spec-validator==3.5.1"),
        apps=("rest_framework_idempotency_key",),
        middleware=("rest_framework_idempotency_key.middleware.IdempotencyKeyMiddleware",),
        settings={"IDEMPOTENCY_KEY_LOCK_TIMEOUT": 60},
    ),
    Contender(
        "drf-idempotencykey",
        "peers.drf_idempotencykey.View",
        "drf_idempotencykey_idempotencykey",
        ("drf-idempotencykey==0.2.0",),
        apps=("drf_idempotencykey",),
    ),
]
