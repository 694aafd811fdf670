"""Options from a query string, as the values that a JSON body would give."""

import re
from collections.abc import Collection
from functools import cache
from typing import Any
from urllib.parse import parse_qs

import pydantic_core

from calibrant import limits
from calibrant.errors import InvalidInputError, UnreadableError, quote
from calibrant.schemas.base import Options


def read_query(query: bytes, *kinds: type[Options]) -> dict[str, Any]:
    """Parse a query string into values of the types that these option models declare."""
    try:
        given = parse_qs(
            query.decode(),
            keep_blank_values=True,
            errors="strict",
            max_num_fields=3 * limits.CLASSES,
        )
    except ValueError:
        raise UnreadableError("The query string is not UTF-8, or has too many fields.") from None
    types = {name: allowed for kind in kinds for name, allowed in _json_types(kind).items()}
    return {
        name: read_option(name, texts, types.get(name, {"string"})) for name, texts in given.items()
    }


def read_option(name: str, texts: list[str], types: Collection[str]) -> object:
    """Parse one option's texts into a value of one of its JSON ``types``.

    A list is the option repeated or, except for column names, one value with commas.
    """
    if "array" not in types:
        if len(texts) > 1:
            raise InvalidInputError(
                f"{quote(name)} is given {len(texts)} times, but takes one value."
            )
        return texts[0] if set(types) <= {"string", "null"} else _literal(texts[0])
    if name.endswith("_column"):
        return texts
    if len(texts) == 1:
        if isinstance(whole := _literal(texts[0]), list):
            return whole
        texts = [text.strip() for text in texts[0].split(",")]
    if name == "classes":
        numbered = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", text) for text in texts)
        return list(map(int, texts)) if numbered else texts
    return _literal(texts[0]) if len(texts) == 1 else list(map(_literal, texts))


def _literal(text: str) -> object:
    """Parse text as a JSON value, also accepting True, False and .5, or else keep the text."""
    try:
        word = text.lower() if text in ("True", "False") else re.sub(r"^\.", "0.", text)
        value = pydantic_core.from_json(word)
    except ValueError:
        return text
    return text if value is None else value


@cache
def _json_types(kind: type[Options]) -> dict[str, set[str]]:
    """Map each option of the model to the JSON types that it accepts."""
    return {
        name: {choice.get("type") for choice in schema.get("anyOf", [schema])}
        for name, schema in kind.model_json_schema()["properties"].items()
    }
