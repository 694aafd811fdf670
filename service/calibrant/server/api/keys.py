"""Who is calling: keys, the dashboard's sessions, and the guards against other web pages."""

import hashlib
import hmac
import re
import secrets
import time
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

from pydantic import SecretStr
from starlette.requests import cookie_parser

from calibrant.addresses import is_loopback
from calibrant.errors import ForbiddenError, quote
from calibrant.server.allowed import EVERY_MODEL, AllowedModels
from calibrant.server.settings import Settings

COOKIE = "calibrant_session"
SESSION_SECONDS = 12 * 3_600
Headers = dict[bytes, bytes]


class Right(IntEnum):
    """What a route needs. A key that has one right has all those before it."""

    PUBLIC = 0
    READ = 1
    SCORE = 2
    FIT = 3
    ADMIN = 4


ROLES = {"reader": Right.READ, "client": Right.SCORE, "fitter": Right.FIT, "admin": Right.ADMIN}


@dataclass(frozen=True, slots=True)
class Key:
    digest: bytes
    right: Right
    name: str | None
    """For the history and the log. A key that was given none goes by its fingerprint."""
    allowed: AllowedModels = EVERY_MODEL

    @classmethod
    def of(
        cls, secret: SecretStr, right: Right, name: str = "", allowed: AllowedModels = EVERY_MODEL
    ) -> Self:
        digest = _digest(secret.get_secret_value().encode())
        return cls(digest, right, name or digest.hex()[:12], allowed)

    @property
    def may_score(self) -> bool:
        return self.right >= Right.SCORE

    @property
    def may_fit(self) -> bool:
        return self.right >= Right.FIT

    @property
    def may_erase(self) -> bool:
        return self.right >= Right.ADMIN


_ANYONE = Key(b"", Right.ADMIN, name=None)
NOBODY = Key(b"", Right.PUBLIC, name=None)


class Keys:
    def __init__(self, settings: Settings) -> None:
        self._keys = [
            *(Key.of(secret, Right.SCORE) for secret in settings.client_keys),
            *(Key.of(secret, Right.ADMIN) for secret in settings.admin_keys),
            *(Key.of(k.key, ROLES[k.role], k.name, k.allowed) for k in settings.keys),
        ]
        self._loopback_only = not settings.has_keys and not settings.allow_open_access

    def of_header(self, method: str, headers: Headers) -> Key:
        """The key in the Authorization header, or NOBODY."""
        if self._keys:
            scheme, _, secret = headers.get(b"authorization", b"").partition(b" ")
            return (
                self.identify(secret.strip()) if scheme.lower() == b"bearer" else None
            ) or NOBODY
        host = headers.get(b"host", b"").decode("latin-1")
        if self._loopback_only and not is_loopback(host):
            raise ForbiddenError(
                f"Host is {quote(host)}, but without keys only localhost is served. Set "
                "CALIBRANT_ADMIN_KEYS, or CALIBRANT_ALLOW_OPEN_ACCESS=true.",
                "foreign_host",
            )
        _refuse_other_sites(method, headers)
        return _ANYONE

    def identify(self, secret: bytes) -> Key | None:
        """In constant time: digests have one length, and every key is compared."""
        digest = _digest(secret)
        match = None
        for key in self._keys:
            if hmac.compare_digest(digest, key.digest):
                match = key
        return match

    def of_cookie(self, method: str, headers: Headers) -> Key:
        """The key that signed in, or NOBODY. Another site's page must not be able to use it."""
        _refuse_other_sites(method, headers)
        token = session_in(headers)
        claim = re.match(r"([0-9]{1,12})-[0-9a-f]{32}", token)
        if not claim or int(claim[1]) < time.time():
            return NOBODY
        signed = [
            key
            for key in self._keys
            if hmac.compare_digest(token.encode(), _token(key, claim[0]).encode())
        ]
        return signed[-1] if signed else NOBODY


def new_session(key: Key) -> str:
    """Signed with the key itself: every replica accepts it, and it ends when the key is removed."""
    return _token(key, f"{int(time.time()) + SESSION_SECONDS}-{secrets.token_hex(16)}")


def session_in(headers: Headers) -> str:
    return cookie_parser(headers.get(b"cookie", b"").decode("latin-1")).get(COOKIE, "")


def _token(key: Key, claim: str) -> str:
    return f"{claim}.{hmac.new(key.digest, claim.encode(), 'sha256').hexdigest()}"


def _digest(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()


def _refuse_other_sites(method: str, headers: Headers) -> None:
    origin = headers.get(b"origin")
    site = headers.get(b"sec-fetch-site")
    if site == b"same-origin":  # set by the browser, so it is right behind a proxy too
        return
    foreign = origin is not None and origin.partition(b"://")[2] != headers.get(b"host")
    if foreign or (site in (b"cross-site", b"same-site") and method not in ("GET", "HEAD")):
        raise ForbiddenError("Requests from another site's pages are refused.", "foreign_origin")
