"""The commands and their flags."""

from calibrant.cli.commands import decisions, files, service
from calibrant.cli.commands.base import app

__all__ = ["app", "decisions", "files", "service"]
