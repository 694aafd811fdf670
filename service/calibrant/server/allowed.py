"""The models that a key or a webhook is for."""

import re
from collections.abc import Iterable

from calibrant.errors import ForbiddenError

PATTERN = r"^[A-Za-z0-9._*?-]{1,128}$"
_AS_REGEX = str.maketrans({".": "[.]", "*": ".*", "?": "."})


class AllowedModels:
    """From patterns such as `ads-*`. ``regex`` reads the same in Python and in PostgreSQL."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.regex = f"^({'|'.join(pattern.translate(_AS_REGEX) for pattern in patterns)})$"
        self._match = re.compile(self.regex).match

    def covers(self, model_id: str) -> bool:
        return self._match(model_id) is not None

    def require(self, model_id: str) -> None:
        """The same answer whether or not the model exists."""
        if self._match(model_id) is None:
            raise ForbiddenError("This key is not for that model.", "model_not_allowed")


EVERY_MODEL = AllowedModels(["*"])
