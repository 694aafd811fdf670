"""Who may do what: keys, the dashboard's sessions, and the guards against other web pages."""

import hashlib
import hmac
import ipaddress
import re
import time
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.requests import cookie_parser

from calibrant.errors import ForbiddenError, UnauthorizedError, quote
from calibrant.settings import Settings

COOKIE = "calibrant_session"
SESSION_SECONDS = 12 * 3_600
Headers = dict[bytes, bytes]

_PUBLIC = re.compile(r"/(healthz|readyz|docs|openapi\.json|sign-in|sign-out|static/.*)")
_CLIENT_POSTS = re.compile(r"/(calibrate|report|models/[^/]+/observations|ui/(report|columns))")
_SAFE_METHODS = ("GET", "HEAD")


@dataclass(frozen=True, slots=True)
class Key:
    digest: bytes
    admin: bool
    fingerprint: str | None


_ANYONE = Key(b"", admin=True, fingerprint=None)
_NOBODY = Key(b"", admin=False, fingerprint=None)


def is_page(path: str) -> bool:
    return path == "/" or path.startswith("/ui/")


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    """``host`` is a name or an address, perhaps with a port."""
    try:
        name = host if host == "::1" else urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


class Access:
    def __init__(self, settings: Settings) -> None:
        self._keys = [
            Key(digest := _digest(secret.get_secret_value().encode()), admin, digest.hex()[:12])
            for secrets, admin in ((settings.client_keys, False), (settings.admin_keys, True))
            for secret in secrets
        ]
        self._loopback_only = not settings.has_keys and not settings.allow_open_access

    def admit(self, method: str, path: str, headers: Headers) -> Key:
        """The caller's key, if it allows this request. Only headers are read."""
        if not self._keys:
            host = headers.get(b"host", b"").decode("latin-1")
            if self._loopback_only and not is_loopback(host):
                raise ForbiddenError(
                    f"Host is {quote(host)}, but without keys only localhost is served. Set "
                    "CALIBRANT_ADMIN_KEYS, or CALIBRANT_ALLOW_OPEN_ACCESS=true.",
                    "foreign_host",
                )
            _refuse_other_sites(method, headers)
            return _ANYONE

        scheme, _, secret = headers.get(b"authorization", b"").partition(b" ")
        key = self.identify(secret.strip()) if scheme.lower() == b"bearer" else None
        if key is None:
            # A browser sends its cookie unasked, so that must not be enough for another site.
            if _PUBLIC.fullmatch(path):
                _refuse_other_sites(method, headers)
                return self._session(headers) or _NOBODY
            if is_page(path) and (key := self._session(headers)):
                _refuse_other_sites(method, headers)
        if key is None:
            raise UnauthorizedError("A valid key is needed, as Authorization: Bearer KEY.")
        if not (
            key.admin
            or method in _SAFE_METHODS
            or _CLIENT_POSTS.fullmatch(path)
            or _PUBLIC.fullmatch(path)
        ):
            raise ForbiddenError(
                "This needs an admin key. Client keys read, calibrate, report and observe."
            )
        return key

    def identify(self, secret: bytes) -> Key | None:
        """In constant time: digests have one length, and every key is compared."""
        digest, found = _digest(secret), None
        for key in self._keys:
            if hmac.compare_digest(digest, key.digest):
                found = key
        return found

    def _session(self, headers: Headers) -> Key | None:
        token = cookie_parser(headers.get(b"cookie", b"").decode("latin-1")).get(COOKIE, "")
        expiry = token.partition(".")[0]
        if not re.fullmatch("[0-9]{1,12}", expiry) or int(expiry) < time.time():
            return None
        signed = [
            key
            for key in self._keys
            if hmac.compare_digest(token.encode(), _token(key, expiry).encode())
        ]
        return signed[-1] if signed else None


def new_session(key: Key) -> str:
    """Signed with the key itself: every replica accepts it, and it ends when the key is removed."""
    return _token(key, str(int(time.time()) + SESSION_SECONDS))


def _token(key: Key, expiry: str) -> str:
    return f"{expiry}.{hmac.new(key.digest, expiry.encode(), 'sha256').hexdigest()}"


def _digest(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()


def _refuse_other_sites(method: str, headers: Headers) -> None:
    origin, site = headers.get(b"origin"), headers.get(b"sec-fetch-site")
    if site == b"same-origin":  # the browser's own word, which holds behind a proxy too
        return
    foreign = origin is not None and origin.partition(b"://")[2] != headers.get(b"host")
    if foreign or (site in (b"cross-site", b"same-site") and method not in _SAFE_METHODS):
        raise ForbiddenError("Requests from another site's pages are refused.", "foreign_origin")
