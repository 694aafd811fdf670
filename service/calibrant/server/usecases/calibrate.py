"""Turning scores into probabilities, from memory, and showing them to the monitor."""

import asyncio
from functools import partial
from typing import NamedTuple

from calibrant import clock, limits
from calibrant.formats.payload import Payload
from calibrant.maps.gaps import Gaps
from calibrant.numerics.arrays import Floats
from calibrant.rows.checking import read_rows, read_with_blanks, with_blanks
from calibrant.rows.container import Rows
from calibrant.rows.parts import in_parts
from calibrant.rows.space import Space
from calibrant.schemas.options import CalibrateOptions
from calibrant.server.monitor.observations.arrivals import Arrival
from calibrant.server.registry.cache import Served
from calibrant.server.usecases import telemetry
from calibrant.server.usecases.backend import Backend
from calibrant.server.usecases.observe import for_the_current_model, head_of, store

_INLINE_CLASSES = 200


class Calibration(NamedTuple):
    served: Served
    batch: Rows
    probabilities: Floats
    gaps: Gaps


async def calibrate(
    backend: Backend, options: CalibrateOptions, payload: Payload, *, small: bool
) -> Calibration:
    """Calibrate a request's scores, and store its rows as observations if they have IDs.

    Unless the payload is ``small``, it is computed on a thread, so that others need not wait.
    """
    if payload.rows.get("ids") is None:
        return await _calibrate(backend, options, payload, small)
    backend.writes.require_room(options.model_id)
    attempt = partial(_calibrate, backend, options, payload, small, clock.exact())
    return await for_the_current_model(backend, attempt)


async def _calibrate(
    backend: Backend, options: CalibrateOptions, payload: Payload, small: bool, arrived_at: int = 0
) -> Calibration:
    """Apply the requested version, then store rows with IDs, or else only count their scores."""
    served = await backend.served(options.model_id, options.version, options.classifier)
    space = Space.resolve(options, backend.cache.space(served))
    if small and len(space.classes) <= _INLINE_CLASSES:
        answer = _apply(served, space, payload, options.skip_missing)
    else:
        answer = await asyncio.to_thread(_apply, served, space, payload, options.skip_missing)

    batch = answer.batch
    for column in answer.gaps.missing_segments + answer.gaps.missing_features:
        telemetry.count_missing(served.model_id, column, len(batch))
    for column, unseen in answer.gaps.unseen_segments.items():
        telemetry.count_unseen(served.model_id, column, unseen)
    if batch.ids:
        rows = (
            batch if len(batch) <= limits.ATOMIC_ROWS else await asyncio.to_thread(in_parts, batch)
        )
        arrival = Arrival(head_of(rows), served.model_key, arrived_at, version=served.version)
        await store(backend, served.model_id, rows, arrival)
    else:
        pinned = options.version or options.classifier
        active = backend.cache.peek(served.model_id, None) if pinned else served
        if active and active.lineage == served.lineage:
            backend.monitors.traffic.add(active, batch.scores)
    telemetry.rows("calibrate").inc(len(batch))
    return answer


def _apply(served: Served, space: Space, payload: Payload, skip_missing: bool) -> Calibration:
    """Check a payload's rows, and compute their probabilities with this version."""
    export = served.export
    is_scored = None
    if skip_missing:
        rows, is_scored = payload.validate(read_with_blanks, space)
    else:
        rows = payload.validate(read_rows, space, "scores")
    gaps = export.gaps_in(rows)
    probabilities = rows.source.shaped(export.apply(rows))
    if is_scored is not None:
        probabilities = with_blanks(probabilities, is_scored)
    return Calibration(served, rows, probabilities, gaps)
