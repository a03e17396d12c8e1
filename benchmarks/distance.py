"""A proxy on loopback that makes a server seem far away."""

import asyncio
from asyncio import StreamReader, StreamWriter
from contextlib import suppress
from threading import Thread


def distant(port: int, round_trip: float) -> int:
    """The port of a proxy to ``port``, which serves until this process ends."""
    loop = asyncio.new_event_loop()

    async def carry(source: StreamReader, destination: StreamWriter, delay: float) -> None:
        with suppress(ConnectionError):
            while data := await source.read(2**16):
                loop.call_later(delay, destination.write, data)
        loop.call_later(delay, destination.close)

    async def connect(from_client: StreamReader, to_client: StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(
            carry(from_client, to_server, round_trip), carry(from_server, to_client, 0)
        )

    server = loop.run_until_complete(asyncio.start_server(connect, "127.0.0.1", 0))
    Thread(target=loop.run_forever, daemon=True).start()
    return int(server.sockets[0].getsockname()[1])
