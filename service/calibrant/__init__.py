"""Fit, serve and monitor probability calibrators.

The public Python surface is the names in ``__all__``, with ``calibrant.errors``,
``calibrant.results``, ``calibrant.losses`` and ``calibrant.sklearn``. The rest is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from calibrant.client import AsyncClient, Client
    from calibrant.errors import CalibrantError
    from calibrant.formats.portable.summary import summary_sql
    from calibrant.library import Calibrator, backtest, fit, load, report, thresholds

__version__ = "0.1.0"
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
_HOMES = dict.fromkeys(__all__, "library") | {
    "AsyncClient": "client",
    "Client": "client",
    "CalibrantError": "errors",
    "summary_sql": "formats.portable.summary",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'calibrant' has no attribute {name!r}")
    return getattr(import_module(f"calibrant.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
