"""POST /calibrate: the one route that sits in the path of every prediction."""

import asyncio

import orjson
from fastapi import APIRouter, Response
from starlette.types import Receive, Scope, Send

from calibrant.api import telemetry
from calibrant.api.exchange import Exchange
from calibrant.api.openapi import documented
from calibrant.batch import Batch, Space, read_batch
from calibrant.formats.arrays import write_npy
from calibrant.formats.bodies import CSV, NPY, NPZ
from calibrant.formats.forms import CALIBRATE
from calibrant.formats.payload import Payload
from calibrant.registry.cache import Served
from calibrant.registry.callers import Caller
from calibrant.schemas.models import Calibrated

# Larger bodies would hold up other callers for milliseconds, and go to a thread. An archive may
# unpack to any size.
_INLINE_BYTES = {CSV: 1 << 16, NPZ: 0}
_INLINE_DEFAULT = 1 << 22
_INLINE_CLASSES = 200

router = APIRouter(tags=["Calibrate"])


async def answer(exchange: Exchange) -> None:
    services, body = exchange.services, await exchange.body()
    inline = len(body.content) <= _INLINE_BYTES.get(body.media_type, _INLINE_DEFAULT)
    options, payload = (
        CALIBRATE.read(body) if inline else await asyncio.to_thread(CALIBRATE.read, body)
    )
    # Requests that arrived together are all read, then all computed, then all sent. The caches
    # stay warm within each step, which buys a quarter more requests under load.
    await asyncio.sleep(0)
    served = await services.served(options.model_id, options.version)
    space = Space.resolve(options, services.cache.space(served))
    job = (served, space, payload, body.media_type == NPY)
    inline = inline and len(space.classes) <= _INLINE_CLASSES
    batch, content = _calibrate(*job) if inline else await asyncio.to_thread(_calibrate, *job)

    if batch.ids:
        await services.call(
            services.monitors.observe, served.model_id, batch, Caller(), served.version
        )
    elif active := services.cache.peek(served.model_id, None) if options.version else served:
        services.monitors.traffic.add(active, batch.scores)
    telemetry.rows("calibrate").inc(batch.n)
    headers = [
        (b"content-type", b"application/x-npy" if body.media_type == NPY else b"application/json"),
        (b"content-length", b"%d" % len(content)),
        (b"calibrant-version", b"%d" % served.version),
    ]
    await asyncio.sleep(0)  # the last step, as above
    await exchange.send({"type": "http.response.start", "status": 200, "headers": headers})
    await exchange.send({"type": "http.response.body", "body": content})


def _calibrate(served: Served, space: Space, payload: Payload, npy: bool) -> tuple[Batch, bytes]:
    export = served.export
    batch = payload.validate(read_batch, space, "scores")
    probabilities = batch.shaped(export.map.apply(batch.scores))
    if npy:
        return batch, write_npy(probabilities)
    result = {
        "model_id": served.model_id,
        "version": served.version,
        "classes": export.classes,
        "probabilities": probabilities,
    }
    return batch, orjson.dumps(result, option=orjson.OPT_SERIALIZE_NUMPY)


class _Answer(Response):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await answer(scope["exchange"])


@router.post("/calibrate", response_model=Calibrated, **documented(CALIBRATE, 404, 409))
async def calibrate() -> Response:
    """Turn scores into calibrated probabilities, from memory.

    With `ids`, the rows are stored as observations before the answer is sent. A `.npy` body gets a
    `.npy` answer, with the version in the header `Calibrant-Version`.
    """
    return _Answer()
