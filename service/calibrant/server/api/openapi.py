"""Describing bodies that FastAPI never sees, from the same forms that read them."""

from typing import Any

from calibrant import limits
from calibrant.formats import forms
from calibrant.formats.bodies import CSV, JSON, Form
from calibrant.rows.fields import FIELDS, Kind
from calibrant.schemas.base import Options
from calibrant.schemas.inference import InferenceRequest
from calibrant.schemas.models import Problem, Version
from calibrant.schemas.options import ExportOptions, TableOptions
from calibrant.server.api import examples, problems
from calibrant.stats.selection.choice import METHOD_NAMES

Schema = dict[str, Any]
_MEANINGS = {
    400: "The body cannot be read.",
    401: "The key is missing or unknown.",
    403: "The key, host or origin is not allowed.",
    404: "There is no such model or version.",
    409: "The request contradicts what is stored.",
    413: "The request is over a limit.",
    415: "The content type is not read here.",
    422: "A value breaks a rule.",
    503: "The service is overloaded, or its database is away. See `Retry-After`.",
}


def _list_of(items: Schema, description: str = "") -> Schema:
    return {"type": "array", "items": items} | ({"description": description} if description else {})


def _column(cell: Schema, description: str, *, rows: bool = False) -> Schema:
    """Flat, or of shape (n, 1), or with ``rows`` of any width."""
    alone = _list_of(cell) | {"minItems": 1, "maxItems": 1}
    return _list_of({"anyOf": [cell, _list_of(cell) if rows else alone]}, description)


_NUMBERS = _list_of({"type": "number"})
_NAME = {
    "anyOf": [
        {"type": "string", "minLength": 1, "maxLength": limits.NAME_LENGTH},
        {"type": "integer"},
    ]
}
_SEGMENT = _column({"type": ["string", "number", "boolean", "null"]}, "")
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_CELLS: dict[Kind, Schema] = {
    "label": {"type": ["number", "boolean", "string", "null"]},
    "weight": {"type": "number", "minimum": 0},
    "count": {"type": "integer", "minimum": 0},
    "amount": {"type": "number", "minimum": 0},
    "name": _NAME,
    "time": {"type": ["string", "number"]},
    "mark": {"type": ["boolean", "null"]},
}
_SHAPES: dict[Kind, list[Schema]] = {
    "score": [_NUMBERS, _list_of(_NUMBERS)],
    "feature": [{"type": "object", "additionalProperties": _NUMBERS}],
    "segment": [_SEGMENT, {"type": "object", "additionalProperties": _SEGMENT}],
}
_FIELDS = {
    name: {"anyOf": _SHAPES[field.kind], "description": field.meaning}
    if field.kind in _SHAPES
    else _column(_CELLS[field.kind], field.meaning, rows=field.kind == "label")
    for name, field in FIELDS.items()
}
_COLUMNS = {
    "type": ["object", "null"],
    "additionalProperties": _list_of({"type": "string"}),
    "description": "The names of each field's columns. Those of `scores` are matched to classes.",
}
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A retry with the same key gets the first answer.",
    "schema": {"type": "string", "minLength": 1, "maxLength": limits.NAME_LENGTH},
}


def documented(
    takes: Form[Any] | type[Options] | None, *statuses: int, once: bool = False
) -> Schema:
    """Arguments for a route's decorator. ``takes`` is its body's form, or its query's options."""
    problem = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    usual = (401, 403) if takes is None else (400, 401, 403, 413, 415, 422, 503)
    responses: dict[int, Schema] = {
        status: {"description": _MEANINGS[status], "content": problem}
        for status in sorted({*usual, *statuses})
    }
    if 400 in responses:  # the HTTP server's own refusal, of an address over 64 KiB
        responses[400]["content"] = problem | {"text/plain": {"schema": {"type": "string"}}}
    extra: Schema = {"parameters": [_IDEMPOTENCY_KEY] if once else []}
    if isinstance(takes, Form):
        extra["requestBody"] = _body(takes)
        if takes.fields or takes is forms.IMPORT:
            # A CSV body holds only rows, so its example needs these in the query.
            needed = examples.JSON_BODIES[takes.options].keys() & {"model_id", "min_recall"}
            extra["parameters"] += [
                p | {"example": examples.JSON_BODIES[takes.options][p["name"]]}
                if p["name"] in needed
                else p
                for p in _query(takes.options)
            ]
        if CSV in takes.media_types:
            unused = {field.option for name, field in FIELDS.items() if name not in takes.fields}
            unused -= {"censored_column"} if "durations" in takes.fields else set()
            extra["parameters"] += [p for p in _query(TableOptions) if p["name"] not in unused]
        if takes is forms.IMPORT:
            responses[200] = {"model": Version, "description": "The model has this version."}
        if takes is forms.CALIBRATE:
            responses[200] = {"content": {"application/x-npy": _BINARY}}
    elif takes is not None:
        extra["parameters"] += _query(takes)
    if takes is ExportOptions:
        text = {"schema": {"type": "string"}}
        responses[200] = {"content": {"text/plain": text, "application/octet-stream": _BINARY}}
    return {"openapi_extra": extra, "responses": responses}


def documented_inference(*, body: bool = False) -> Schema:
    """The same for the Open Inference Protocol, whose errors have their own form."""
    error = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
    failure = {"content": {JSON: {"schema": error}}}
    responses = {
        "4XX": failure | {"description": "It was refused."},
        503: failure | {"description": _MEANINGS[503]},
    }
    content = {
        "schema": {"$ref": "#/components/schemas/InferenceRequest"},
        "example": examples.INFERENCE,
    }
    extra = {"requestBody": {"required": True, "content": {JSON: content}}} if body else {}
    return {"openapi_extra": extra, "responses": responses}


def _schema(options: type[Options]) -> Schema:
    schema = options.model_json_schema()
    if method := schema["properties"].get("method"):
        method.get("anyOf", [method])[0]["enum"] = list(METHOD_NAMES)
    return schema


def _query(options: type[Options]) -> list[Schema]:
    parameters = []
    for name, field in _schema(options)["properties"].items():
        choices = [choice for choice in field.get("anyOf", [field]) if choice.get("type") != "null"]
        schema = choices[0] if len(choices) == 1 else {"anyOf": choices}
        # Without a default, which /docs would send beside a body that says otherwise.
        schema = {
            key: value for key, value in schema.items() if key not in ("default", "description")
        }
        parameters.append(
            {"name": name, "in": "query", "description": field["description"], "schema": schema}
        )
    return parameters


def _body(form: Form[Any]) -> Schema:
    schema = _schema(form.options)
    if form is forms.IMPORT:
        schema = {"$ref": "#/components/schemas/Export"}
    elif form.fields:  # their options may stand in the query instead
        rows = {
            field: _FIELDS[field]
            if field in form.required[:1]
            else {"anyOf": [_FIELDS[field], {"type": "null"}]}
            for field in form.fields
        }
        rows["columns"] = _COLUMNS
        schema |= {"properties": rows | schema["properties"], "required": list(form.required[:1])}
    content: Schema = dict.fromkeys(form.media_types, _BINARY)
    content[JSON] = {"schema": schema, "example": examples.JSON_BODIES[form.options]}
    if CSV in content:
        content[CSV] = {"schema": {"type": "string"}, "example": examples.csv_body(form.options)}
    return {
        "required": bool(form.fields or form is forms.IMPORT or schema.get("required")),
        "content": content,
    }


def complete(document: Schema) -> Schema:
    """Add what belongs to no one route."""
    document["components"]["schemas"]["Problem"] = Problem.model_json_schema()
    request = InferenceRequest.model_json_schema(ref_template="#/components/schemas/{model}")
    document["components"]["schemas"] |= request.pop("$defs") | {"InferenceRequest": request}
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"key": []}, {}]  # a server without keys asks for none
    return document
