"""A TCP relay that is up and down in turn. Going down cuts whatever is passing."""

import asyncio
import signal
import sys
from contextlib import closing, suppress

from spanwise.errors import BadInput

Endpoint = tuple[str, int]
_PIECE_BYTES = 1 << 16


def endpoint(text: str) -> Endpoint:
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise BadInput(f"{text!r} is not HOST:PORT")
    return host.strip("[]"), int(port)


async def run_relay(listen: Endpoint, target: Endpoint, up_s: float, down_s: float) -> None:
    """Relay connections, up and down in turn, until SIGTERM."""
    relay = _Relay(target)
    async with await asyncio.start_server(relay.serve, *listen):
        switching = asyncio.create_task(relay.switch(up_s, down_s))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, switching.cancel)
        with suppress(asyncio.CancelledError):
            await switching


class _Relay:
    def __init__(self, target: Endpoint) -> None:
        self._target = target
        self._is_up = False
        self._callers: set[asyncio.StreamWriter] = set()

    async def switch(self, up_s: float, down_s: float) -> None:
        try:
            while True:
                self._turn(not self._is_up)
                await asyncio.sleep(up_s if self._is_up else down_s)
        finally:
            self._turn(False)

    async def serve(self, reader: asyncio.StreamReader, caller: asyncio.StreamWriter) -> None:
        self._callers.add(caller)
        with closing(caller), suppress(OSError, asyncio.CancelledError):
            if self._is_up:
                answers, target = await asyncio.open_connection(*self._target)
                await asyncio.gather(_pass(reader, target), _pass(answers, caller))
        self._callers.remove(caller)

    def _turn(self, up: bool) -> None:
        self._is_up = up
        print(f"The link is {'up' if up else 'down'}", file=sys.stderr, flush=True)
        for caller in self._callers:
            caller.transport.abort()


async def _pass(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while piece := await reader.read(_PIECE_BYTES):
            writer.write(piece)
            await writer.drain()
