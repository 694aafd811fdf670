"""Calls that arrive on a schedule, from callers who hang up when their patience runs out."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Link = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass(frozen=True)
class Outcome:
    sent: float
    """Seconds after the start."""
    waited: float
    status: int
    """0 where the caller gave up."""


class Callers:
    """Bare HTTP on loopback: a client library would be slower than the server."""

    def __init__(self, port: int, patience: float) -> None:
        self._port, self._patience, self._idle = port, patience, []
        self._start = time.perf_counter()
        self.outcomes: list[Outcome] = []

    @property
    def now(self) -> float:
        return time.perf_counter() - self._start

    async def call(self, path: str, body: bytes = b"") -> None:
        sent, status, link = self.now, 0, None
        head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        try:
            async with asyncio.timeout(self._patience):
                link = (
                    self._idle.pop()
                    if self._idle
                    else await asyncio.open_connection("127.0.0.1", self._port)
                )
                link[1].write(head.encode() + body)
                answer = await link[0].readuntil(b"\r\n\r\n")
                await link[0].readexactly(int(answer.split(b"content-length: ")[1].split()[0]))
            status = int(answer.split()[1])
            self._idle.append(link)
        except TimeoutError:
            if link:
                link[1].close()
        self.outcomes.append(Outcome(sent, self.now - sent, status))

    async def at_rates(
        self, phases: Sequence[tuple[float, float]], body: Callable[[], bytes]
    ) -> None:
        """Each phase is seconds, and calls to /calibrate a second."""
        due = self.now
        async with asyncio.TaskGroup() as calls:
            for seconds, rate in phases:
                for _ in range(round(seconds * rate)):
                    due += 1 / rate
                    await asyncio.sleep(due - self.now)
                    calls.create_task(self.call("/calibrate", body()))

    async def in_turn(
        self,
        callers: int,
        goes_on: Callable[[], bool],
        path: str,
        body: Callable[[], bytes],
        pause: float = 0,
    ) -> None:
        async def caller() -> None:
            while goes_on():
                await self.call(path, body())
                await asyncio.sleep(pause)

        await asyncio.gather(*(caller() for _ in range(callers)))

    def useful_rate(self, start: float, end: float) -> float:
        return sum(o.status == 200 and start <= o.sent < end for o in self.outcomes) / (end - start)

    def close(self) -> None:
        for _, writer in self._idle:
            writer.close()
