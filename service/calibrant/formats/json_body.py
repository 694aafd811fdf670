"""JSON bodies. Lists of numbers go straight into arrays, and never become Python objects."""

import sys
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
import pydantic_core

from calibrant import limits
from calibrant.errors import InvalidInputError, TooLargeError, UnreadableError, quote
from calibrant.numerics.arrays import Floats, chunks
from calibrant.rows.fields import FIELDS

_LINES_ABOVE_THE_ROWS = 100
if _HAS_SIMDJSON := sys.version_info < (3, 14):  # it has no wheels for later ones
    import simdjson

_NUMERIC_FIELDS = {
    name for name, field in FIELDS.items() if field.is_numeric or field.kind == "label"
}
_MOST_FIELDS = 64
_FEW_NUMBERS = 1_000  # bytes


def count(body: bytes, character: bytes) -> int:
    # Ten times as fast as bytes.count, which would take longer than a parse of the JSON.
    view = np.frombuffer(body, np.uint8)
    code = ord(character)
    return sum(int(np.count_nonzero(view[part] == code)) for part in chunks(len(view), 1 << 18))


def require_few_values(json: bytes) -> None:
    """Refuse JSON with too many values, before parsing takes 20 bytes of memory for each."""
    if len(json) > limits.JSON_VALUES:
        values = count(json, b",") + count(json, b"[") + count(json, b"{")
        limits.require(values, limits.JSON_VALUES, "values in the JSON body (.npz takes more)")


def require_few_lines(table: bytes) -> None:
    if len(table) > limits.ROWS:
        limits.require(count(table, b"\n") - _LINES_ABOVE_THE_ROWS, limits.ROWS, "or more rows")


def read_json(body: bytes) -> dict[str, Any]:
    """Parse a JSON object, reading its numeric fields straight into arrays."""
    require_few_values(body)
    if not _HAS_SIMDJSON:
        return _plain_object(body)
    try:
        document = simdjson.Parser().parse(body)
    except (ValueError, RuntimeError):
        return _plain_object(body)
    except MemoryError:
        raise TooLargeError("The JSON body is too large for this server's memory.") from None
    if not isinstance(document, simdjson.Object):
        raise _not_an_object()

    fields: dict[str, Any] = {}
    brackets = 0
    for name in document:
        if name in fields or "\0" in name or len(fields) > _MOST_FIELDS:
            raise InvalidInputError(f"{quote(name)} appears twice, or is not a field of this call.")
        value: Any = document[name]
        if isinstance(value, simdjson.Array):
            limits.require(len(value), limits.ROWS, f"or more rows of {name[:60]}")
            numbers = _numbers(value) if name in _NUMERIC_FIELDS else None
            brackets += 1 if numbers is None or numbers.ndim == 1 else 1 + len(numbers)
            value = value.as_list() if numbers is None else numbers
        elif isinstance(value, simdjson.Object):
            value = pydantic_core.from_json(value.mini)  # it makes each repeated string once
            brackets += sum(isinstance(member, list) for member in value.values())
        fields[name] = value
    # as_buffer flattens [0.1, [0.2], 0.3] in silence. A bracket too many is the only trace.
    if _has_more_brackets(body, brackets):
        arrays = (name for name, value in fields.items() if isinstance(value, np.ndarray))
        fields |= {name: document[name].as_list() for name in arrays}  # type: ignore[union-attr]
    return fields


def read_inference(body: bytes) -> Any:
    """Parse an inference request, reading long, flat scores straight into an array."""
    require_few_values(body)
    if _HAS_SIMDJSON and len(body) > _FEW_NUMBERS:
        with suppress(ValueError, RuntimeError, TypeError, LookupError, AttributeError):
            document: Any = simdjson.Parser().parse(body)
            inputs = document["inputs"]
            place = [tensor["name"] for tensor in inputs].index("scores")
            rest = [_without(t, "data" if k == place else "") for k, t in enumerate(inputs)]
            request = _without(document, "inputs") | {"inputs": rest}
            if not _has_more_brackets(body, orjson.dumps(request).count(b"[") + 1):
                rest[place]["data"] = np.frombuffer(inputs[place]["data"].as_buffer(of_type="d"))
                return request
    return parse_plainly(body)


def _without(members: Any, left_out: str) -> dict[str, Any]:
    """Convert a simdjson object to a dict, skipping the member ``left_out``."""
    limits.require(len(members), _MOST_FIELDS, "fields")  # each lookup walks them all
    values = ((name, members[name]) for name in members if name != left_out)
    return {name: orjson.loads(v.mini) if hasattr(v, "mini") else v for name, v in values}


def parse_plainly(text: bytes, name: str = "The body") -> Any:
    """Parse JSON into Python objects.

    This is slower than simdjson, but reads NaN and huge integers, so that validation can name their
    row.
    """
    try:
        return pydantic_core.from_json(text.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=True)
    except ValueError as error:
        raise UnreadableError(f"{name} is not JSON: {error}.") from None


def _plain_object(body: bytes) -> dict[str, Any]:
    if isinstance(document := parse_plainly(body), dict):
        return document
    raise _not_an_object()


def _not_an_object() -> InvalidInputError:
    return InvalidInputError('The body must be a JSON object, such as {"scores": [0.9, 0.1]}.')


def _numbers(array: Any) -> Floats | None:
    """The array as flat numbers or as rows of equal length; None if it is neither."""
    try:
        numbers = np.frombuffer(array.as_buffer(of_type="d"))
        rows = len(array)
        if numbers.size == rows:
            return numbers
        (width,) = set(map(len, array))
        return numbers.reshape(rows, width) if width else None
    except (TypeError, ValueError):
        return None


def _has_more_brackets(body: bytes, expected: int) -> bool:
    if expected > _MOST_FIELDS:
        return count(body, b"[") > expected
    position = -1
    for _ in range(expected + 1):  # with few to find, memchr beats any count
        position = body.find(b"[", position + 1)
    return position >= 0
