"""Puts the client's part of the source into a wheel or an sdist."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ClientSource(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        root = Path(self.root)
        is_sdist = (root / "PKG-INFO").exists()
        package = root / "calibrant" if is_sdist else root.parent / "service" / "calibrant"
        for part in self.config["parts"]:
            build_data["force_include"][str(package / part)] = f"calibrant/{part}"
