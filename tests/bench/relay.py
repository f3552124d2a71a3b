"""A slow network for kernels without netem: relay.py ROUND_TRIP_SECONDS PORT=ADDRESS...

Each port of 127.0.0.1 leads to sshd at its address. Prints `ready`, and then the address of each
connection. Ends with its standard input.
"""

import asyncio
import sys
import time
from contextlib import suppress
from functools import partial


async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
    """Reads on while bytes are under way, so that the delay does not limit the bandwidth."""
    under_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(1024)

    async def take() -> None:
        with suppress(ConnectionError):
            while data := await source.read(1 << 16):
                await under_way.put((time.monotonic() + delay, data))
        await under_way.put((time.monotonic() + delay, b""))

    taking = asyncio.create_task(take())
    with suppress(ConnectionError):
        while True:
            due, data = await under_way.get()
            await asyncio.sleep(due - time.monotonic())
            if not data:
                break
            sink.write(data)
            await sink.drain()
    taking.cancel()
    sink.close()


async def serve(
    address: str, round_trip: float, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    print(address, flush=True)
    await asyncio.sleep(round_trip)  # TCP's own handshake
    far_reader, far_writer = await asyncio.open_connection(address, 22)
    one_way = round_trip / 2
    with suppress(asyncio.CancelledError):  # as the relay ends
        await asyncio.gather(carry(reader, far_writer, one_way), carry(far_reader, writer, one_way))


async def main(round_trip: float, routes: list[str]) -> None:
    for route in routes:
        port, address = route.split("=")
        await asyncio.start_server(partial(serve, address, round_trip), "127.0.0.1", int(port))
    print("ready", flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main(float(sys.argv[1]), sys.argv[2:]))
