"""The Open Inference Protocol's documents. Fields that it allows and we do not use are ignored."""

from typing import Annotated, Any

from pydantic import Field

from calibrant import limits
from calibrant.schemas.base import Name, Options, Result


class _Part(Options, extra="ignore"):
    parameters: dict[str, Any] | None = None


class InputTensor(_Part):
    name: Name
    datatype: Name
    shape: Annotated[list[Annotated[int, Field(ge=0, le=limits.SCORES)]], Field(max_length=2)]
    data: Any = None
    """Flat in row-major order, or nested. Left out where it follows the JSON as bytes."""


class RequestedOutput(_Part):
    name: Name


class InferenceRequest(_Part):
    id: str | None = None
    inputs: Annotated[list[InputTensor], Field(min_length=1, max_length=limits.SEGMENT_COLUMNS + 3)]
    outputs: list[RequestedOutput] | None = None


class TensorMetadata(Result):
    name: str
    datatype: str
    shape: list[int]


class OutputTensor(TensorMetadata):
    data: list[float]


class InferenceResponse(Result):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: dict[str, str] | None = None
    outputs: list[OutputTensor]


class ModelMetadata(Result):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ServerMetadata(Result):
    name: str
    version: str
    extensions: list[str]
