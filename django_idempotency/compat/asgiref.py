"""asgiref's private names."""

from concurrent.futures import Executor

from asgiref.sync import AsyncToSync


def swap_sync_executor(executor: Executor) -> Executor:
    """Send ``sync_to_async`` calls to ``executor``, for this task and those that it starts.

    Call it under ``async_to_sync``, whose executor it returns. asgiref's public way to choose one,
    ``ThreadSensitiveContext``, cannot serve a task that outlives the block.
    """
    previous: Executor = AsyncToSync.executors.current
    AsyncToSync.executors.current = executor
    return previous
