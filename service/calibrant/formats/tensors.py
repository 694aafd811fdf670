"""The Open Inference Protocol's tensors, as JSON or with its binary extension."""

import math
from typing import Any

import numpy as np
import orjson

from calibrant import limits
from calibrant.errors import InvalidInputError, UnreadableError, quote
from calibrant.formats.json_body import read_inference
from calibrant.numerics.arrays import Floats
from calibrant.rows.fields import fields_of
from calibrant.rows.identity import Vocabulary
from calibrant.schemas.inference import InferenceRequest, InputTensor

OUTPUT = "probabilities"
_OUTPUTS = (OUTPUT, "predict_proba")  # the second is MLServer's name for scikit-learn's
_FIELDS = [name for name in fields_of("calibrate") if name not in ("segments", "features")]
_NUMBERS = {"FP32": "<f4", "FP64": "<f8", "INT32": "<i4", "INT64": "<i8", "BOOL": "?"}


def read_request(
    content: bytes, json_length: bytes | None
) -> tuple[InferenceRequest, dict[str, object]]:
    """Parse an inference request into its header and its columns by field.

    An input whose name is not a field's is a segment column.
    """
    end = (
        len(content)
        if json_length is None
        else int(json_length[:18])
        if json_length.isdigit()
        else -1
    )
    if not 0 <= end <= len(content):
        raise UnreadableError("Inference-Header-Content-Length is not a length within the body.")
    request = InferenceRequest.read(read_inference(content[:end]))
    rest = memoryview(content)[end:]
    columns: dict[str, object] = {}
    if len(request.inputs) == 1 and request.inputs[0].name not in _FIELDS:
        request.inputs[0] = request.inputs[0].model_copy(update={"name": "scores"})
    for tensor in request.inputs:
        size = (tensor.parameters or {}).get("binary_data_size")
        if size is not None and not (type(size) is int and 0 <= size <= len(rest)):
            raise UnreadableError(f"The binary_data_size of {quote(tensor.name)} is past the body.")
        if tensor.name in columns:
            raise InvalidInputError(f"The input {quote(tensor.name)} is given twice.")
        columns[tensor.name] = _values(tensor, None if size is None else rest[:size])
        rest = rest[size or 0 :]
    if rest:
        raise UnreadableError(f"The body ends with {len(rest):,} bytes that no input claims.")
    if "scores" not in columns:
        raise InvalidInputError('An input must be named "scores".', "missing_field")
    for output in request.outputs or ():
        if output.name not in _OUTPUTS:
            raise InvalidInputError(f'There is no output {quote(output.name)}, only "{OUTPUT}".')
    rows = {field: columns.pop(field) for field in _FIELDS if field in columns}
    return request, rows | {"segments": columns} if columns else rows


def with_features_apart(rows: dict[str, Any], names: list[str]) -> dict[str, object]:
    """Move the inputs that ``names`` lists from the segments to the features."""
    known = Vocabulary(names)
    features = {name: cells for name, cells in rows["segments"].items() if known.spelled(name)}
    segments = {name: cells for name, cells in rows["segments"].items() if name not in features}
    return rows | {"features": features or None, "segments": segments or None}


def _values(tensor: InputTensor, binary: memoryview | None) -> Any:
    """Decode one input tensor, from JSON or bytes, and check its datatype and shape."""
    name = tensor.name
    kind = tensor.datatype
    shape = tensor.shape
    allowed: tuple[str, ...] = ("FP32", "FP64") if name == "scores" else ("BYTES", "INT32", "INT64")
    if name not in _FIELDS:
        allowed = (*allowed, "BOOL", "FP32", "FP64")
    if kind not in allowed:
        raise InvalidInputError(
            f"The datatype of {quote(name)} is {quote(kind)}, not {' or '.join(allowed)}."
        )
    limits.require(shape[0] if shape else 0, limits.ROWS, f"rows of {name[:60]}")
    values = tensor.data
    size = math.prod(shape)
    if binary is not None and kind == "BYTES":
        values = _strings(name, binary, size)
    elif binary is not None:
        whole = len(binary) % np.dtype(_NUMBERS[kind]).itemsize == 0
        values = np.frombuffer(binary, _NUMBERS[kind]) if whole else None
    elif isinstance(values, list) and len(shape) == 2 and values and isinstance(values[0], list):
        if [len(values), len(values[0])] == shape:
            return values
        values = None
    if not isinstance(values, list | np.ndarray) or len(values) != size or 0 in shape[1:]:
        raise InvalidInputError(f"The data of {quote(name)} does not have its shape, {shape}.")
    if len(shape) < 2 or not size:
        return values
    if isinstance(values, list):
        return [values[start : start + shape[1]] for start in range(0, size, shape[1])]
    return values.reshape(shape)


def _strings(name: str, binary: memoryview, count: int) -> list[str] | None:
    """Decode strings that each follow a four-byte length. None if the bytes do not add up."""
    strings: list[str] = []
    end = 0
    while end < len(binary) and len(strings) < count:
        start = end + 4
        end = start + int.from_bytes(binary[start - 4 : start], "little")
        try:
            strings.append(str(binary[start:end], "utf-8"))
        except UnicodeDecodeError:
            raise UnreadableError(f"Row {len(strings)} of {quote(name)} is not UTF-8.") from None
    return strings if end == len(binary) else None


def write_response(
    request: InferenceRequest, head: dict[str, Any], probabilities: Floats
) -> tuple[bytes, int | None]:
    """Encode a response, and give the length of its JSON if binary tensors follow it."""
    by_default = (request.parameters or {}).get("binary_data_output", False)
    wanted = {output.name: output.parameters or {} for output in request.outputs or ()}
    outputs = head["outputs"] = []
    tensors = []
    for name, parameters in (wanted or {OUTPUT: {}}).items():
        output: dict[str, Any] = {"name": name, "datatype": "FP64", "shape": probabilities.shape}
        if parameters.get("binary_data", by_default):
            output["parameters"] = {"binary_data_size": probabilities.nbytes}
            tensors.append(probabilities.astype("<f8", copy=False).tobytes())
        else:
            output["data"] = probabilities.ravel()
        outputs.append(output)
    if request.id is not None:
        head["id"] = request.id
    document = orjson.dumps(head, option=orjson.OPT_SERIALIZE_NUMPY)
    return b"".join([document, *tensors]), len(document) if tensors else None
