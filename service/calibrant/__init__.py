"""Fit, serve and monitor probability calibrators.

The public Python surface is the names in ``__all__``, with ``calibrant.errors``,
``calibrant.results``, ``calibrant.losses`` and ``calibrant.sklearn``. The rest is internal.
"""

import warnings
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from calibrant.errors import CalibrantError, needing_the_whole_product
from calibrant.version import __version__ as __version__

if TYPE_CHECKING:
    from calibrant.client import AsyncClient, Client
    from calibrant.formats.portable.summary import summary_sql
    from calibrant.functions import backtest, fit, report, thresholds
    from calibrant.library import load
    from calibrant.library.calibrator import Calibrator

__all__ = [
    "AsyncClient",
    "CalibrantError",
    "Calibrator",
    "Client",
    "backtest",
    "fit",
    "load",
    "report",
    "summary_sql",
    "thresholds",
]

# Loaded on first use, so that `import calibrant` and `calibrant --help` start at once.
_MODULES = {
    "AsyncClient": "client",
    "Client": "client",
    "Calibrator": "library.calibrator",
    "load": "library",
    "backtest": "functions",
    "fit": "functions",
    "report": "functions",
    "thresholds": "functions",
    "summary_sql": "formats.portable.summary",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'calibrant' has no attribute {name!r}")
    with needing_the_whole_product(f"calibrant.{name}", AttributeError):
        return getattr(import_module(f"calibrant.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def _warn_of_mixed_releases() -> None:
    """Both distributions install into this folder, and pip cannot be told that they conflict."""
    site = Path(__file__).parents[1]
    installed = [*site.glob("calibrant-*.dist-info"), *site.glob("calibrant_client-*.dist-info")]
    if len({folder.stem.partition("-")[2] for folder in installed}) > 1:
        warnings.warn(
            f"{' and '.join(folder.stem for folder in installed)} are both installed, and share "
            "files. Uninstall both, and then install the one that you need.",
            RuntimeWarning,
            stacklevel=2,
        )


_warn_of_mixed_releases()
