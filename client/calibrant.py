"""Makes `import calibrant` load calibrant-client's part of the package.

That part has a folder of its own, so the two distributions share no file, and removing one leaves
the other whole. Where both are installed, the whole product is the one that is imported.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

_HERE = Path(__file__).parent
_OWN = _HERE / "calibrant_client"


class _SayWhatIsMissing:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name.startswith("calibrant."):
            raise ModuleNotFoundError(
                f"{name} is not part of calibrant-client. Install the whole calibrant for it.",
                name=name,
            )


def _load() -> None:
    others = (PathFinder.find_spec(__name__, [entry]) for entry in [*sys.path, str(_OWN)])
    packages = [spec for spec in others if spec and spec.origin and spec.submodule_search_locations]
    spec = min(packages, key=lambda spec: _OWN in Path(spec.origin).parents)
    if _OWN in Path(spec.origin).parents:
        sys.meta_path.append(_SayWhatIsMissing)
    sys.modules[__name__] = module = module_from_spec(spec)
    spec.loader.exec_module(module)


_load()
