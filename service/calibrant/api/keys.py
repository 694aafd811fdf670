"""Who is calling: keys, the dashboard's sessions, and the guards against other web pages."""

import hashlib
import hmac
import re
import time
from dataclasses import dataclass
from enum import IntEnum

from starlette.requests import cookie_parser

from calibrant.addresses import is_loopback
from calibrant.errors import ForbiddenError, quote
from calibrant.settings import Settings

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


@dataclass(frozen=True, slots=True)
class Key:
    digest: bytes
    right: Right
    fingerprint: str | None

    @property
    def may_fit(self) -> bool:
        return self.right >= Right.FIT


_ANYONE = Key(b"", Right.ADMIN, fingerprint=None)
NOBODY = Key(b"", Right.PUBLIC, fingerprint=None)


class Keys:
    def __init__(self, settings: Settings) -> None:
        given = {Right.SCORE: settings.client_keys, Right.ADMIN: settings.admin_keys}
        self._keys = [
            Key(digest := _digest(secret.get_secret_value().encode()), right, digest.hex()[:12])
            for right, secrets in given.items()
            for secret in secrets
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
        digest, found = _digest(secret), None
        for key in self._keys:
            if hmac.compare_digest(digest, key.digest):
                found = key
        return found

    def of_cookie(self, method: str, headers: Headers) -> Key:
        """The key that signed in, or NOBODY. Another site's page must not be able to use it."""
        _refuse_other_sites(method, headers)
        token = cookie_parser(headers.get(b"cookie", b"").decode("latin-1")).get(COOKIE, "")
        expiry = token.partition(".")[0]
        if not re.fullmatch("[0-9]{1,12}", expiry) or int(expiry) < time.time():
            return NOBODY
        signed = [
            key
            for key in self._keys
            if hmac.compare_digest(token.encode(), _token(key, expiry).encode())
        ]
        return signed[-1] if signed else NOBODY


def new_session(key: Key) -> str:
    """Signed with the key itself: every replica accepts it, and it ends when the key is removed."""
    return _token(key, str(int(time.time()) + SESSION_SECONDS))


def _token(key: Key, expiry: str) -> str:
    return f"{expiry}.{hmac.new(key.digest, expiry.encode(), 'sha256').hexdigest()}"


def _digest(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()


def _refuse_other_sites(method: str, headers: Headers) -> None:
    origin, site = headers.get(b"origin"), headers.get(b"sec-fetch-site")
    if site == b"same-origin":  # set by the browser, so it is right behind a proxy too
        return
    foreign = origin is not None and origin.partition(b"://")[2] != headers.get(b"host")
    if foreign or (site in (b"cross-site", b"same-site") and method not in ("GET", "HEAD")):
        raise ForbiddenError("Requests from another site's pages are refused.", "foreign_origin")
