"""POST /calibrate: the one route that sits in the path of every prediction."""

import asyncio
from urllib.parse import quote

import numpy as np
import orjson
from fastapi import APIRouter

from calibrant.formats.arrays import write_npy
from calibrant.formats.bodies import CSV, JSON_LINES, NPY, NPZ, PARQUET
from calibrant.formats.forms import CALIBRATE
from calibrant.schemas.models import Calibrated
from calibrant.server.api.openapi import documented
from calibrant.server.api.request import Request
from calibrant.server.api.rights import MayScore
from calibrant.server.usecases import calibrate as calibrating

# Larger bodies would hold up other callers for milliseconds, and go to a thread. An archive may
# unpack to any size.
_INLINE_BYTES = {CSV: 1 << 16, JSON_LINES: 1 << 16, NPZ: 0, PARQUET: 0}
_INLINE_DEFAULT = 1 << 22

router = APIRouter(tags=["Calibrate"])


async def answer(request: Request) -> None:
    body = await request.body()
    small = len(body.content) <= _INLINE_BYTES.get(body.media_type, _INLINE_DEFAULT)
    options, payload = (
        CALIBRATE.read(body) if small else await asyncio.to_thread(CALIBRATE.read, body)
    )
    request.key.allowed.require(options.model_id)
    # Yielding between reading, computing and sending lets concurrent requests take each step
    # together. That keeps the processor's caches warm, and serves a quarter more under load.
    await asyncio.sleep(0)
    result = await calibrating.calibrate(request.backend, options, payload, small=small)
    headers = [(b"calibrant-version", b"%d" % result.served.version)]
    if body.media_type == NPY:
        if any(result.gaps):
            headers.append((b"calibrant-missing", quote(orjson.dumps(tuple(result.gaps))).encode()))
        content = write_npy(result.probabilities)
        media_type = b"application/x-npy"
    else:
        content = _json(result) if small else await asyncio.to_thread(_json, result)
        media_type = b"application/json"
    await request.respond(content, media_type, *headers)


def _json(answer: calibrating.Calibration) -> bytes:
    served, rows, probabilities, (missing, unseen, missing_features) = answer
    result = {
        "model_id": served.model_id,
        "version": served.version,
        "classes": rows.source.classes_as_given(rows.space.classes),
        "probabilities": probabilities,
    }
    if served.export.segment_columns:
        result["missing_segments"] = missing
    if missing_features:
        result["missing_features"] = missing_features
    if len(probabilities) > len(rows) and probabilities.ndim > 1:
        result["probabilities"] = [
            None if np.isnan(row[0]) else row for row in probabilities.tolist()
        ]
    if unseen:
        result["unseen_segments"] = unseen
    return orjson.dumps(result, option=orjson.OPT_SERIALIZE_NUMPY)


@router.post("/calibrate", response_model=Calibrated, **documented(CALIBRATE, 404, 409))
async def calibrate(_: MayScore) -> None:
    """Turn scores into calibrated probabilities, from memory.

    With `ids`, the rows are stored as observations before the answer is sent. A `.npy` body gets a
    `.npy` answer, with the version in the header `Calibrant-Version`.
    """
    # This only documents the route: the middleware calls `answer` itself.
