"""Training losses that leave a network less overconfident. They need the `torch` extra."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'calibrant.losses needs PyTorch. In a clone of Calibrant, run: pip install ".[torch]"',
        name="torch",
    ) from error

from calibrant.losses.adafocal import AdaFocalLoss
from calibrant.losses.focal import FocalLoss
from calibrant.losses.mmce import MMCELoss

__all__ = ["AdaFocalLoss", "FocalLoss", "MMCELoss"]
