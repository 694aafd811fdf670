"""Erasing stored observations."""

from dataclasses import dataclass

from calibrant import clock
from calibrant.schemas.records import Erased, Erasure
from calibrant.server.monitor import upkeep
from calibrant.server.monitor.monitors import Monitors
from calibrant.server.monitor.observations.arrivals import ModelReplacedError
from calibrant.server.monitor.observations.posts import drop_staged, store_next_part
from calibrant.server.registry.idempotency import Caller
from calibrant.server.registry.versions import record
from calibrant.server.store import history


@dataclass
class Erasing:
    """The progress of an erasure, which takes several transactions so that others can write too."""

    model_id: str
    asked: Erasure
    caller: Caller
    erased: int = 0
    event: int | None = None
    model_key: int | None = None


def erase_some(monitors: Monitors, job: Erasing) -> Erased | None:
    """Erase one transaction's worth of rows. Return the total once nothing is left, or else None.

    The history has the count so far after every step.
    """
    with monitors.change(job.model_id) as monitor:
        connection = monitor.connection
        until = job.asked.until
        if first := job.caller.first_reply(connection, Erased):
            return first
        job.model_key = job.model_key or monitor.model.key
        if job.model_key != monitor.model.key:
            raise ModelReplacedError
        if store_next_part(monitor):  # finish large posts first, or their rows would come later
            return None
        ids = list(map(str, job.asked.ids or ()))
        drop_staged(monitor, None if until else set(ids))
        if until:
            erased = upkeep.erase_before(monitor, clock.from_datetime(until))
        elif job.asked.unmatched:
            erased = upkeep.erase_unmatched(monitor)
        else:
            erased = upkeep.erase_ids(monitor, ids)
        job.erased += erased
        reason = upkeep.erased_in_words(job.erased)
        reason += (
            f" from before {until:%Y-%m-%d %H:%M} UTC."
            if until
            else ", all unmatched labels."
            if job.asked.unmatched
            else ", by ID."
        )
        if job.event is None:
            job.event = record(connection, monitor.model, "erase", None, job.caller, reason)
        else:
            history.revise_reason(connection, job.event, reason)
        if job.asked.ids is None and erased >= upkeep.step_rows(monitor):
            return None
        return job.caller.remember(connection, Erased(erased=job.erased))
