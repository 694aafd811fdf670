import asyncio
import threading

import pytest

from calibrant.server.jobs import write_queue
from calibrant.server.jobs.threads import DatabaseThreads, HungUpError, OverloadedError, has_hung_up


def run(scenario):
    """The groups that were written. Writes to the model `slow` wait for the gate."""
    groups, gate, threads = [], threading.Event(), DatabaseThreads(lambda: False)

    def write(model_id, items):
        assert model_id != "slow" or gate.wait(10)
        groups.append(items)
        return items

    async def main():
        queue = write_queue.WriteQueue(threads, write)

        async def submit(item, model_id="slow", rows=1, left=False):
            has_hung_up.set(lambda: left)
            return await queue.submit(model_id, item, rows)

        first = asyncio.create_task(submit("first"))
        await asyncio.sleep(0.01)
        await scenario(submit, gate)
        await first

    asyncio.run(main())
    threads.close()
    return groups[groups.index(["first"]) + 1 :], groups


def test_those_who_wait_share_a_write_and_those_who_left_get_none():
    async def scenario(submit, gate):
        waiting = asyncio.gather(
            *(submit(n, left=n == 1) for n in range(3)), return_exceptions=True
        )
        await asyncio.sleep(0)
        gate.set()
        zero, one, two = await waiting
        assert (zero, type(one), two) == (0, HungUpError, 2)

    assert run(scenario)[0] == [[0, 2]]


def test_one_models_queue_does_not_hold_up_another():
    async def scenario(submit, gate):
        waiting = asyncio.gather(*map(submit, range(100)))
        assert await submit("other", "quick") == "other"
        gate.set()
        await waiting

    assert run(scenario)[1][0] == ["other"]


def test_behind_a_backlog_the_newest_go_first_and_a_full_queue_refuses(monkeypatch):
    monkeypatch.setattr(write_queue, "_BEHIND", 0)
    monkeypatch.setattr(write_queue, "_MOST_WAITING", 3)

    async def scenario(submit, gate):
        waiting = asyncio.gather(*(submit(n, rows=5_000) for n in range(3)))
        await asyncio.sleep(0)
        with pytest.raises(OverloadedError):
            await submit(3)
        gate.set()
        await waiting

    assert run(scenario)[0] == [[2], [1], [0]]
