"""One request: its headers, its caller, its body within the limits, and its answer's status."""

import asyncio
import hashlib
import io
import itertools
import os
import re
from collections.abc import Awaitable

from starlette.types import Message, Receive, Scope, Send

from calibrant import errors, limits
from calibrant.api.keys import NOBODY, Headers, Keys, Right
from calibrant.formats.bodies import Body, Chosen, Form, Upload
from calibrant.registry.idempotency import Caller
from calibrant.settings import Settings
from calibrant.usecases.backend import Backend

_STALLED_SECONDS = 60
_BODIES_IN_MEMORY = 4  # of the largest size; smaller ones share the same bytes
_SMALL_BODY = 1 << 20  # never refused for lack of room, so that uploads cannot block serving
_CHARSET = re.compile(r'charset="?([\w.:-]+)')
_SANE_ID = re.compile(rb"[\w.:-]{1,128}")


class Worker:
    """What all of one process's requests share."""

    def __init__(self, settings: Settings, backend: Backend) -> None:
        self.settings, self.backend, self.keys = settings, backend, Keys(settings)
        self.max_body_bytes = settings.max_body_bytes
        self.room = _BODIES_IN_MEMORY * self.max_body_bytes
        self.request_ids = (
            b"%016x" % (n % 2**64) for n in itertools.count(int.from_bytes(os.urandom(8)))
        )


class Request:
    def __init__(self, worker: Worker, scope: Scope, receive: Receive, send: Send) -> None:
        self.worker, self.backend, self.scope = worker, worker.backend, scope
        self._receive, self._send = receive, send
        self.headers: Headers = dict(scope["headers"])
        given = self.headers.get(b"x-request-id")
        self.request_id = given if given and _SANE_ID.fullmatch(given) else next(worker.request_ids)
        self.status = self._held = 0
        self._body_is_read = False
        self._hang_up: asyncio.Future[Message] | None = None
        self.key, self.is_page, self.run = NOBODY, False, worker.backend.threads.run

    def authorize(self, right: Right) -> None:
        """Refuse a caller who lacks the right. Only a page accepts the session cookie."""
        if self.key is NOBODY and self.is_page:
            self.key = self.worker.keys.of_cookie(self.scope["method"], self.headers)
        if self.key.right < right:
            if self.key is NOBODY:
                raise errors.UnauthorizedError(
                    "A valid key is needed, as Authorization: Bearer KEY."
                )
            raise errors.ForbiddenError(
                "This needs an admin key. Client keys read, calibrate, report and observe."
            )

    def send(self, message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], (b"x-request-id", self.request_id)]
        return self._send(message)

    async def body(self, limit: int | None = None) -> Body:
        """The body, refused as soon as it is known to be over ``limit``."""
        limit = min(limit or self.worker.max_body_bytes, self.worker.max_body_bytes)
        headers = self.headers
        if int(headers.get(b"content-length", 0)) > limit:
            raise _too_large(limit)
        if headers.get(b"content-encoding", b"identity") != b"identity":
            raise errors.UnsupportedTypeError(
                "Content-Encoding is not read. To compress, send a compressed .npz."
            )
        message = await self._receive()
        content = message.get("body", b"")
        if message.get("more_body", "body" not in message) or len(content) > limit:
            content = await self._rest(message, limit)
        self._body_is_read = True
        media_type, _, rest = (
            headers.get(b"content-type", b"").decode("latin-1").lower().partition(";")
        )
        charset = declared[1] if rest and (declared := _CHARSET.search(rest)) else None
        query = self.scope["query_string"]
        return Body(content, media_type.strip(), query, self.worker.max_body_bytes, charset)

    async def upload(self, form: Form[Chosen]) -> Upload[Chosen]:
        form.require_type(body := await self.body())
        return Upload(form, body)

    async def options(self, kind: type[Chosen]) -> Chosen:
        """The options of a call that carries no rows."""
        return Form(kind).read(await self.body(limits.OPTIONS_BYTES))[0]

    async def change(self, kind: type[Chosen]) -> tuple[Chosen, Caller]:
        """The options and the caller of a write that carries no rows."""
        body = await self.body(limits.OPTIONS_BYTES)
        return Form(kind).read(body)[0], await self.caller(body)

    def has_left(self) -> bool:
        """Once the body has been read, the connection's next message says that it has closed."""
        if self._hang_up is None and self._body_is_read:
            self._hang_up = asyncio.ensure_future(self._receive())
        return self._hang_up is not None and self._hang_up.done()

    async def caller(self, body: Body | None = None) -> Caller:
        """The caller of a write. Given the ``body``, an Idempotency-Key is honored.

        A key belongs to its caller and its model, so the model's lock covers it.
        """
        actor, key = self.key.fingerprint, self.headers.get(b"idempotency-key")
        if body is None or key is None:
            return Caller(actor)
        if not 0 < len(key) <= limits.NAME_LENGTH:
            raise errors.InvalidInputError(
                f"Idempotency-Key must hold 1 to {limits.NAME_LENGTH} characters."
            )
        request = hashlib.sha256(repr((self.scope["path"], body.query, body.media_type)).encode())
        if len(body.content) > _SMALL_BODY:
            await asyncio.to_thread(request.update, body.content)
        else:
            request.update(body.content)
        model_id = self.scope["path_params"]["model_id"]
        scoped = hashlib.sha256(repr((actor, model_id, key)).encode())
        return Caller(actor, scoped.hexdigest(), request.hexdigest(), model_id)

    def release(self) -> None:
        self.worker.room += self._held
        if self._hang_up:
            self._hang_up.cancel()

    async def _rest(self, message: Message, limit: int) -> bytes:
        content, size = io.BytesIO(), 0  # grows in place: joining parts would take twice the memory
        while message["type"] == "http.request":
            size += content.write(message.get("body", b""))
            if size > limit:
                raise _too_large(limit)
            if size > _SMALL_BODY:
                self.worker.room -= size - self._held
                self._held = size
                if self.worker.room < 0:
                    raise errors.UnavailableError(
                        "Too many large bodies are in flight. Try again shortly.", "overloaded"
                    )
            if not message.get("more_body"):
                return content.getvalue()
            try:
                async with asyncio.timeout(_STALLED_SECONDS):
                    message = await self._receive()
            except TimeoutError:
                break
        raise errors.UnreadableError("The body stopped before its end.")


def _too_large(limit: int) -> errors.TooLargeError:
    return errors.TooLargeError(f"The body is over the limit of {limit:,} bytes.")
