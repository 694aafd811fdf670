"""The Open Inference Protocol, version 2 over HTTP, on the use case of /calibrate."""

import asyncio
import re
from typing import Any

from fastapi import APIRouter

from calibrant.formats import tensors
from calibrant.formats.payload import Payload
from calibrant.schemas.inference import (
    InferenceResponse,
    ModelMetadata,
    ServerMetadata,
    TensorMetadata,
)
from calibrant.schemas.options import CalibrateOptions
from calibrant.server.api.openapi import documented_inference
from calibrant.server.api.request import Request
from calibrant.server.api.rights import MayRead, MayScore, Public
from calibrant.server.api.routes.models import ModelId, Number
from calibrant.server.usecases import calibrate as calibrating
from calibrant.version import __version__

_MODEL = "/v2/models/{model_id}"
_VERSION = "/v2/models/{model_id}/versions/{version}"
ACTIVE = f"{_MODEL}/infer"
PINNED = f"{_VERSION}/infer"
PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")
_INLINE_BYTES = 1 << 18
_NO_KEY: dict[str, Any] = {"openapi_extra": {"security": []}}

router = APIRouter(tags=["Open Inference Protocol"])


async def answer(request: Request, model_id: str, version: str | None) -> None:
    request.key.allowed.require(model_id)
    content = (await request.body()).content
    json_length = request.headers.get(b"inference-header-content-length")
    if small := len(content) <= _INLINE_BYTES:
        asked, rows = tensors.read_request(content, json_length)
    else:
        asked, rows = await asyncio.to_thread(tensors.read_request, content, json_length)
    options = CalibrateOptions.read(
        {
            "model_id": model_id,
            "version": int(version[:18]) if version and version.isdecimal() else version,
            "classifier": (asked.parameters or {}).get("classifier"),
        }
    )
    if "segments" in rows:
        served = await request.backend.served(model_id, options.version, options.classifier)
        rows = tensors.with_features_apart(rows, served.export.feature_columns)
    await asyncio.sleep(0)  # as in /calibrate
    result = await calibrating.calibrate(request.backend, options, Payload(rows), small=small)
    head: dict[str, Any] = {"model_name": model_id, "model_version": str(result.served.version)}
    notes = {
        "missing_segments": ",".join(result.gaps.missing_segments),
        "missing_features": ",".join(result.gaps.missing_features),
        "unseen_segments": ",".join(f"{c}={n}" for c, n in result.gaps.unseen_segments.items()),
    }
    if any(notes.values()):
        head["parameters"] = {name: text for name, text in notes.items() if text}
    parts = asked, head, result.probabilities
    body, length = (
        tensors.write_response(*parts)
        if small
        else await asyncio.to_thread(tensors.write_response, *parts)
    )
    if length is None:
        await request.respond(body, b"application/json")
    else:
        header = b"inference-header-content-length", b"%d" % length
        await request.respond(body, b"application/octet-stream", header)


@router.get("/v2", **documented_inference())
async def server_metadata(_: MayRead) -> ServerMetadata:
    """The server's name, release and extensions."""
    return ServerMetadata(name="calibrant", version=__version__, extensions=["binary_tensor_data"])


@router.get("/v2/health/live", **_NO_KEY)
async def server_live(_: Public) -> dict[str, bool]:
    """The process lives."""
    return {"live": True}


@router.get("/v2/health/ready", **_NO_KEY)
async def server_ready(_: Public) -> dict[str, bool]:
    """It can serve, if only from memory."""
    return {"ready": True}


@router.get(_MODEL, **documented_inference())
async def model_metadata(model_id: ModelId, request: MayRead) -> ModelMetadata:
    """The inputs and the output of the active version. All inputs but `scores` are optional."""
    return await _metadata(request, model_id, None)


@router.get(_VERSION, **documented_inference())
async def version_metadata(model_id: ModelId, version: Number, request: MayRead) -> ModelMetadata:
    """The inputs and the output of this version."""
    return await _metadata(request, model_id, version)


@router.get(f"{_MODEL}/ready", **documented_inference())
async def model_ready(model_id: ModelId, request: MayRead) -> dict[str, str | bool]:
    """200 if the model has an active version."""
    await request.backend.served(model_id, None)
    return {"name": model_id, "ready": True}


@router.get(f"{_VERSION}/ready", **documented_inference())
async def version_ready(
    model_id: ModelId, version: Number, request: MayRead
) -> dict[str, str | bool]:
    """200 if the version exists."""
    await request.backend.served(model_id, version)
    return {"name": model_id, "ready": True}


# These two only document their routes: the middleware calls `answer` itself.
@router.post(ACTIVE, response_model=InferenceResponse, **documented_inference(body=True))
async def infer(model_id: ModelId, _: MayScore) -> None:
    """Calibrate `scores`. `ids` stores the rows. Other inputs are features or segments."""


@router.post(PINNED, response_model=InferenceResponse, **documented_inference(body=True))
async def infer_with_version(model_id: ModelId, version: Number, _: MayScore) -> None:
    """The same, with this version."""


async def _metadata(request: Request, model_id: str, version: int | None) -> ModelMetadata:
    served = await request.backend.served(model_id, version)
    export = served.export
    shape = [-1] if export.space.task.binary else [-1, len(export.classes)]
    texts = [
        TensorMetadata(name=name, datatype="BYTES", shape=[-1])
        for name in ("ids", *export.segment_columns)
    ]
    numbers = [
        TensorMetadata(name=name, datatype="FP64", shape=[-1]) for name in export.feature_columns
    ]
    return ModelMetadata(
        name=model_id,
        versions=[str(served.version)],
        platform="calibrant",
        inputs=[TensorMetadata(name="scores", datatype="FP64", shape=shape), *texts, *numbers],
        outputs=[TensorMetadata(name=tensors.OUTPUT, datatype="FP64", shape=shape)],
    )
