"""The commands and their flags."""

from calibrant.cli.commands import decisions, deployment, files, service
from calibrant.cli.commands.base import app

__all__ = ["app", "decisions", "deployment", "files", "service"]
