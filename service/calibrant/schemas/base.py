"""Field types and base classes that every schema shares."""

from collections.abc import Mapping
from datetime import datetime
from difflib import get_close_matches
from typing import Annotated, Any, Self, TypeVar

import pydantic
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from calibrant import clock, limits
from calibrant.errors import InvalidInputError, Option, quote, say
from calibrant.rows.fields import FIELDS

MODEL_ID_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$"
_NO_NUL = r"^[^\x00]*$"  # PostgreSQL cannot store it


def _whole(name: object) -> object:
    """False and 1.0 are the classes 0 and 1, as they are among labels."""
    return (
        int(name)
        if isinstance(name, bool) or (isinstance(name, float) and name.is_integer())
        else name
    )


def _distinct(classes: list[int | str]) -> list[int | str]:
    if len({str(name) for name in classes}) < len(classes):
        raise ValueError("each class must appear once")
    return classes


def _ordered(bounds: list[float]) -> list[float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("the low end must come first")
    return bounds


def _to_utc(value: object) -> datetime:
    try:
        return clock.to_datetime(clock.read(value))
    except (ValueError, OverflowError):
        raise ValueError("it must be an ISO 8601 date or date-time; in a URL, + is %2B") from None


def _or_unknown(value: object, check: Any, info: pydantic.ValidationInfo) -> object:
    return value if info.context == FROM_SERVICE and isinstance(value, str) else check(value)


FROM_SERVICE = "from_service"
_AS_IT_IS = pydantic.PlainSerializer(lambda value: value)
Known = TypeVar("Known")
Growing = Annotated[Known, pydantic.WrapValidator(_or_unknown), _AS_IT_IS]
"""A list of values that may grow. The client, which reads FROM_SERVICE, accepts newer ones."""
ModelId = Annotated[str, StringConstraints(pattern=MODEL_ID_PATTERN)]
VersionNumber = Annotated[int, Field(ge=1, le=2**31 - 1)]
Name = Annotated[
    str, StringConstraints(min_length=1, max_length=limits.NAME_LENGTH, pattern=_NO_NUL)
]
Text = Annotated[str, StringConstraints(max_length=limits.TEXT_LENGTH, pattern=_NO_NUL)]
ClassName = Annotated[int, Field(ge=-(2**53), le=2**53)] | Name
Classes = Annotated[
    list[
        Annotated[
            ClassName, pydantic.BeforeValidator(_whole, json_schema_input_type=ClassName | bool)
        ]
    ],
    Field(min_length=2, max_length=limits.CLASSES),
    AfterValidator(_distinct),
]
ScoreRange = Annotated[list[float], Field(min_length=2, max_length=2), AfterValidator(_ordered)]
Moment = Annotated[datetime, pydantic.BeforeValidator(_to_utc)]
Columns = Annotated[
    dict[str, list[str]] | None,
    Field(
        description="For each field, the columns that it was read from, where they had names.",
        exclude_if=lambda names: not names,
    ),
]
Skipped = Annotated[
    int,
    Field(
        ge=0,
        description="How many rows were left out: blank ones, or those too young for a fit.",
    ),
]
Interval = tuple[float, float]


class Result(BaseModel):
    """An answer. Unknown fields are ignored, so an old client can read a newer service."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        serialize_by_alias=True,
        validate_by_name=True,
    )


class Options(BaseModel):
    """What a caller may choose. Nothing is coerced, and a typo is never ignored."""

    model_config = ConfigDict(
        frozen=True, strict=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def read(cls, values: Mapping[str, Any], also_known: tuple[str, ...] = ()) -> Self:
        """``also_known`` names the call's other fields, for the hint after a typo."""
        try:
            return cls.__pydantic_validator__.validate_python(values)  # type: ignore[no-any-return]
        except pydantic.ValidationError as error:
            raise explain(error, [*also_known, *cls.model_fields]) from None


def _unknown_field(name: str, known: list[str]) -> InvalidInputError:
    close = get_close_matches(name[:100], known, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"It takes {', '.join(known) or 'none'}."
    return InvalidInputError(f"{quote(name)} is not a field of this call. {hint}", "unknown_field")


def explain(error: pydantic.ValidationError, known: list[str]) -> InvalidInputError:
    """Turn pydantic's first complaint into a sentence that does not echo the input."""
    # A typo also makes its field missing, and is the better thing to hear about.
    first = min(error.errors(include_url=False), key=lambda e: e["type"] != "extra_forbidden")
    path = [part for part in first["loc"] if isinstance(part, int) or part.isidentifier()]
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)[1:200]
    if first["type"] == "extra_forbidden":
        return _unknown_field(str(first["loc"][-1]), known)
    if first["type"] == "missing":
        return InvalidInputError(say(Option(name), " is required."), "missing_field")
    rule = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")[:300]
    if not name or isinstance(first["input"], dict):
        return InvalidInputError(f"{name or 'The input'} is not valid: {rule}.")
    complaint = f" is {quote(first['input'])}, but {rule[0].lower()}{rule[1:]}."
    return InvalidInputError(say(Option(name), complaint))


class Notice(Result):
    """A warning: the result stands, but an expert would look twice."""

    code: str
    detail: str
    row: int | None = Field(None, exclude_if=lambda row: row is None)
    """The first row that it is about, from 0, where it names one."""


def plain(**options: object) -> dict[str, Any]:
    """Options from Python as JSON would give them: no arrays, tuples or numpy scalars."""

    def convert(value: object) -> object:
        value = value.tolist() if hasattr(value, "tolist") else value
        return list(map(convert, value)) if isinstance(value, list | tuple | range) else value

    return {name: convert(value) for name, value in options.items()}


def split_arguments(arguments: Mapping[str, object]) -> tuple[dict[str, object], dict[str, Any]]:
    """A Python call's arguments, as its unchecked columns and the options that were given."""
    given = {name: value for name, value in arguments.items() if value is not None}
    return {name: given.pop(name) for name in (*FIELDS, "columns") if name in given}, plain(**given)
