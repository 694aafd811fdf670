"""The service's settings, from `CALIBRANT_*` variables. docs/reference/operations.md lists them."""

import base64
import hashlib
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_core import from_json
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from calibrant.errors import InvalidInputError
from calibrant.server.allowed import PATTERN, AllowedModels

_MIB = 1024 * 1024


def _split(keys: object) -> object:
    return (
        [key.strip() for key in keys.split(",") if key.strip()] if isinstance(keys, str) else keys
    )


def _parse(text: object) -> object:
    return from_json(text) if isinstance(text, str) else text


def _stripped(text: object) -> object:
    return text.strip() if isinstance(text, str) else text


def _base64(secret: SecretStr) -> SecretStr:
    if not signing_key(secret):
        raise ValueError("a webhook's secret is base64, with or without whsec_ before it")
    return secret


Keys = Annotated[list[SecretStr], NoDecode, BeforeValidator(_split)]
Role = Literal["reader", "client", "fitter", "admin"]


class _ForModels(BaseModel):
    # A mistyped `models` must not mean every model.
    model_config = ConfigDict(extra="forbid", frozen=True)

    models: Annotated[list[Annotated[str, Field(pattern=PATTERN)]], Field(min_length=1)] = ["*"]

    @cached_property
    def allowed(self) -> AllowedModels:
        return AllowedModels(self.models)


class NamedKey(_ForModels):
    name: Annotated[str, Field(pattern=r"^[^\x00-\x1f]{1,100}$")]
    key: Annotated[SecretStr, Field(min_length=1), BeforeValidator(_stripped)]
    role: Role


class Webhook(_ForModels):
    url: HttpUrl
    secret: Annotated[SecretStr, AfterValidator(_base64)] | None = None

    @property
    def target(self) -> str:
        """Its name in the outbox. The address itself may hold a secret."""
        return hashlib.sha256(str(self.url).encode()).hexdigest()[:12]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="CALIBRANT_", env_ignore_empty=True, frozen=True)

    database_url: SecretStr = SecretStr("sqlite:///calibrant.db")
    admin_keys: Keys = []
    client_keys: Keys = []
    keys: Annotated[list[NamedKey], NoDecode, BeforeValidator(_parse)] = []
    allow_open_access: bool = False
    max_body_bytes: Annotated[int, Field(ge=1)] = 256 * _MIB
    max_running_jobs: Annotated[int, Field(ge=1)] = 2
    max_queued_jobs: Annotated[int, Field(ge=0)] = 64
    job_timeout_seconds: Annotated[float, Field(gt=0)] = 900
    cache_bytes: Annotated[int, Field(ge=0)] = 640 * _MIB
    keep_alive_seconds: Annotated[int, Field(ge=1)] = 620  # the longest common balancer's is 600
    webhook_url: HttpUrl | None = None
    webhook_secret: SecretStr | None = None
    webhooks: Annotated[list[Webhook], NoDecode, BeforeValidator(_parse)] = []
    root_path: Annotated[
        str,
        Field(pattern=r"^(/[\w~-][\w.~-]*)*$"),
        BeforeValidator(lambda path: f"/{path.strip('/')}".rstrip("/")),
    ] = ""
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)
    ] = "info"

    @model_validator(mode="after")
    def _check_webhook(self) -> Self:
        if self.webhook_url and not signing_key(self.webhook_secret):
            raise ValueError(
                "CALIBRANT_WEBHOOK_URL needs CALIBRANT_WEBHOOK_SECRET, in base64 with or without "
                "whsec_ before it. `openssl rand -base64 32` makes one"
            )
        return self

    @model_validator(mode="after")
    def _check_repeats(self) -> Self:
        every = [*self.admin_keys, *self.client_keys, *(named.key for named in self.keys)]
        if twice := [named.name for named in self.keys if every.count(named.key) > 1]:
            raise ValueError(f"CALIBRANT_KEYS: the key of {twice[0]} is given twice")
        if len({webhook.url for webhook in self.webhooks}) < len(self.webhooks):
            raise ValueError("CALIBRANT_WEBHOOKS: a url is given twice. List its models together")
        return self

    @property
    def has_keys(self) -> bool:
        return bool(self.admin_keys or self.client_keys or self.keys)

    @property
    def every_webhook(self) -> list[Webhook]:
        url = self.webhook_url
        secret = self.webhook_secret
        single = [Webhook(url=url, secret=secret)] if url else []
        # A URL that is given both ways is one webhook, for every model.
        return [*single, *(webhook for webhook in self.webhooks if webhook.url != url)]

    @classmethod
    def from_environment(cls) -> Self:
        try:
            return cls()
        except ValidationError as error:
            first = error.errors()[0]  # without its input, which may be a secret
            name = "".join(f"CALIBRANT_{str(part).upper()}: " for part in first["loc"][:1])
            name += "".join(
                f"entry {p + 1}, " if isinstance(p, int) else f"{p}: " for p in first["loc"][1:3]
            )
            raise InvalidInputError(
                f"{name}{first['msg'].removeprefix('Value error, ')}."
            ) from None


def signing_key(secret: SecretStr | None) -> bytes:
    """A webhook secret's bytes; empty if it is not base64."""
    text = secret.get_secret_value().removeprefix("whsec_") if secret else ""
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        return b""
