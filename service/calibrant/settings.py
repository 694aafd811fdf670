"""The service's settings, from `CALIBRANT_*` variables. docs/operations.md lists them."""

import base64
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    HttpUrl,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from calibrant.errors import InvalidInputError

_MIB = 1024 * 1024


def _split(keys: object) -> object:
    return (
        [key.strip() for key in keys.split(",") if key.strip()] if isinstance(keys, str) else keys
    )


Keys = Annotated[list[SecretStr], NoDecode, BeforeValidator(_split)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="CALIBRANT_", env_ignore_empty=True, frozen=True)

    database_url: SecretStr = SecretStr("sqlite:///calibrant.db")
    admin_keys: Keys = []
    client_keys: Keys = []
    allow_open_access: bool = False
    max_body_bytes: Annotated[int, Field(ge=1)] = 256 * _MIB
    max_running_jobs: Annotated[int, Field(ge=1)] = 2
    max_queued_jobs: Annotated[int, Field(ge=0)] = 64
    job_timeout_seconds: Annotated[float, Field(gt=0)] = 900
    cache_bytes: Annotated[int, Field(ge=0)] = 512 * _MIB
    keep_alive_seconds: Annotated[int, Field(ge=1)] = 620  # the longest common balancer's is 600
    webhook_url: HttpUrl | None = None
    webhook_secret: SecretStr | None = None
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

    @property
    def has_keys(self) -> bool:
        return bool(self.admin_keys or self.client_keys)

    @classmethod
    def from_environment(cls) -> Self:
        try:
            return cls()
        except ValidationError as error:
            first = error.errors()[0]  # without its input, which may be a secret
            name = "".join(f"CALIBRANT_{str(part).upper()}: " for part in first["loc"][:1])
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
