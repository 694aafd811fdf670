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
from calibrant.formats.bodies import Body, Chosen, Form, Upload
from calibrant.formats.unzipping import unzipped
from calibrant.server.api.keys import NOBODY, ROLES, Headers, Keys, Right, session_in
from calibrant.server.registry.idempotency import Caller
from calibrant.server.settings import Settings
from calibrant.server.usecases.backend import Backend

_STALLED_SECONDS = 60
_BODIES_IN_MEMORY = 4  # of the largest size; smaller ones share the same bytes
_SMALL_BODY = 1 << 20  # never refused for lack of room, so that uploads cannot block serving
_CHARSET = re.compile(r'charset="?([\w.:-]+)')
_SANE_ID = re.compile(rb"[\w.:-]{1,128}")


class Worker:
    """What all of one process's requests share."""

    def __init__(self, settings: Settings, backend: Backend) -> None:
        self.settings = settings
        self.backend = backend
        self.keys = Keys(settings)
        self.max_body_bytes = settings.max_body_bytes
        self.room = _BODIES_IN_MEMORY * self.max_body_bytes
        self.unzipping = asyncio.Lock()
        """Bodies take turns, a few milliseconds each, so they use one thread between them."""
        self.request_ids = (
            b"%016x" % (n % 2**64) for n in itertools.count(int.from_bytes(os.urandom(8)))
        )


class Request:
    def __init__(self, worker: Worker, scope: Scope, receive: Receive, send: Send) -> None:
        self.worker = worker
        self.backend = worker.backend
        self.scope = scope
        self._receive = receive
        self._send = send
        self.path: str = scope["path"]
        """Without the prefix, which a proxy may or may not have taken off."""
        if root := worker.settings.root_path:
            if f"{self.path}/".startswith(f"{root}/"):
                self.path = self.path.removeprefix(root) or "/"
            scope.update(root_path=root, path=root + self.path)
        self.headers: Headers = dict(scope["headers"])
        given = self.headers.get(b"x-request-id")
        self.request_id = given if given and _SANE_ID.fullmatch(given) else next(worker.request_ids)
        self.status = self._held = 0
        self._body_is_read = False
        self._hang_up: asyncio.Future[Message] | None = None
        self.key = NOBODY
        self.is_page = False
        self.run = worker.backend.threads.run

    async def read_session(self) -> None:
        """Only a page accepts the session cookie."""
        if self.key is NOBODY:
            key = self.worker.keys.of_cookie(self.scope["method"], self.headers)
            token = session_in(self.headers)
            if key is not NOBODY and not await self.run(self.backend.sessions.has_ended, token):
                self.key = key

    def authorize(self, right: Right) -> None:
        if self.key.right < right:
            if self.key is NOBODY:
                raise errors.UnauthorizedError(
                    "A valid key is needed, as Authorization: Bearer KEY."
                )
            enough = " or ".join(role for role, has in ROLES.items() if has >= right)
            role_of_key = next(role for role, has in ROLES.items() if has == self.key.right)
            raise errors.ForbiddenError(
                f"This needs the role {enough}, but this key's is {role_of_key}."
            )

    def send(self, message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], (b"x-request-id", self.request_id)]
        return self._send(message)

    async def respond(self, content: bytes, media_type: bytes, *more: tuple[bytes, bytes]) -> None:
        """For the routes that have no time for a response object."""
        headers = [(b"content-type", media_type), (b"content-length", b"%d" % len(content)), *more]
        await asyncio.sleep(0)
        await self.send({"type": "http.response.start", "status": 200, "headers": headers})
        await self.send({"type": "http.response.body", "body": content})

    async def body(self, limit: int | None = None) -> Body:
        """The body, refused as soon as it is known to be over ``limit``."""
        limit = min(limit or self.worker.max_body_bytes, self.worker.max_body_bytes)
        headers = self.headers
        if int(headers.get(b"content-length", 0)) > limit:
            raise _too_large(limit)
        encoding = headers.get(b"content-encoding", b"identity").lower()
        if encoding not in (b"identity", b"gzip", b"x-gzip", b"deflate"):
            raise errors.UnsupportedTypeError("Content-Encoding must be gzip or deflate.")
        message = await self._receive()
        content = message.get("body", b"")
        if message.get("more_body", "body" not in message) or len(content) > limit:
            content = await self._rest(message, limit)
        self._body_is_read = True
        if encoding != b"identity":
            content = await self._unpacked(content, limit)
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

    async def change(
        self, kind: type[Chosen], limit: int = limits.OPTIONS_BYTES
    ) -> tuple[Chosen, Caller]:
        """The options and the caller of a write that carries no rows."""
        body = await self.body(limit)
        return Form(kind).read(body)[0], await self.caller(body)

    def has_hung_up(self) -> bool:
        """Once the body has been read, the connection's next message says that it has closed."""
        if self._hang_up is None and self._body_is_read:
            self._hang_up = asyncio.ensure_future(self._receive())
        return self._hang_up is not None and self._hang_up.done()

    async def caller(self, body: Body | None = None) -> Caller:
        """The caller of a write. Given the ``body``, an Idempotency-Key is honored.

        A key belongs to its caller and its model, so the model's lock covers it.
        """
        actor = self.key.name
        key = self.headers.get(b"idempotency-key")
        if body is None or key is None:
            return Caller(actor)
        if not 0 < len(key) <= limits.NAME_LENGTH:
            raise errors.InvalidInputError(
                f"Idempotency-Key must hold 1 to {limits.NAME_LENGTH} characters."
            )
        request = hashlib.sha256(repr((self.path, body.query, body.media_type)).encode())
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
        content = io.BytesIO()  # grows in place: joining parts would take twice the memory
        while message["type"] == "http.request":
            self._keep(content, message.get("body", b""), limit)
            if not message.get("more_body"):
                return content.getvalue()
            try:
                async with asyncio.timeout(_STALLED_SECONDS):
                    message = await self._receive()
            except TimeoutError:
                break
        raise errors.UnreadableError("The body stopped before its end.")

    async def _unpacked(self, packed: bytes, limit: int) -> bytes:
        content = io.BytesIO()
        parts = unzipped(packed)
        while True:
            async with self.worker.unzipping:
                part = await asyncio.to_thread(next, parts, None)
            if part is None:
                return content.getvalue()
            self._keep(content, part, limit)

    def _keep(self, content: io.BytesIO, part: bytes, limit: int) -> None:
        content.write(part)
        if (size := content.tell()) > limit:
            raise _too_large(limit)
        if size > max(_SMALL_BODY, self._held):
            self.worker.room -= size - self._held
            self._held = size
            if self.worker.room < 0:
                raise errors.UnavailableError(
                    "Too many large bodies are in flight. Try again shortly.", "overloaded"
                )


def _too_large(limit: int) -> errors.TooLargeError:
    return errors.TooLargeError(f"The body is over the limit of {limit:,} bytes.")
