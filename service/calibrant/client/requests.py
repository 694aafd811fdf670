"""The kinds of request that calls are made of."""

import uuid
from typing import TypeVar

import orjson
from pydantic import BaseModel

from calibrant import limits
from calibrant.client.encoding import given
from calibrant.client.retries import Flow, Request
from calibrant.schemas.base import FROM_SERVICE
from calibrant.schemas.options import CalibrateOptions

Item = TypeVar("Item", bound=BaseModel)
NOT_IN_THE_BODY = {"model_id": None, "idempotency_key": None}


def path_of(model_id: str, rest: str = "") -> str:
    CalibrateOptions.read({"model_id": model_id})  # an ID such as "a/../b" must not become a path
    return f"/models/{model_id}{rest}"


def with_body(method: str, path: str, body: tuple[bytes, str], *, slow: bool = False) -> Request:
    return Request(method, path, content=body[0], headers={"Content-Type": body[1]}, slow=slow)


def once(path: str, body: tuple[bytes, str], key: str | None, method: str = "POST") -> Request:
    request = with_body(method, path, body, slow=True)
    request.headers["Idempotency-Key"] = key or str(uuid.uuid4())
    return request


def result_of(kind: type[Item], request: Request) -> Flow[Item]:
    answer = yield request
    return kind.model_validate_json(answer.content, extra="ignore", context=FROM_SERVICE)


def all_pages(kind: type[Item], path: str, name: str, **options: object) -> Flow[list[Item]]:
    items, cursor = [], None
    while True:
        page = orjson.loads(
            (yield Request("GET", path, given(limit=limits.PAGE, cursor=cursor, **options))).content
        )
        items += [kind.model_validate(item, context=FROM_SERVICE) for item in page[name]]
        if (cursor := page["next_cursor"]) is None:
            return items
