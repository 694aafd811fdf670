"""Logits and targets, checked and brought to one form."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from calibrant.errors import InvalidInputError


@dataclass(frozen=True)
class Predictions:
    logits: Tensor
    """One row a prediction and one column a class, in at least single precision."""
    targets: Tensor
    kept: Tensor | None = None
    """Which of the caller's rows these are, where some were left out for ``ignore_index``."""

    def top(self) -> tuple[Tensor, Tensor]:
        """The confidence in the predicted class, and whether that class is right."""
        confidence, predicted = self.logits.softmax(dim=1).max(dim=1)
        return confidence, predicted == self.targets


def read(logits: Tensor, targets: Tensor, ignore_index: int) -> Predictions:
    """Takes torch's shapes, (N, C, ...) with (N, ...), or one binary logit for each target."""
    if not isinstance(logits, Tensor) or not logits.is_floating_point():
        raise InvalidInputError("logits must be a floating-point tensor.")
    if not isinstance(targets, Tensor):
        raise InvalidInputError("targets must be a tensor of class indices.")
    # Half precision cannot hold 1 - p_t for a confident row.
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    one_a_class = logits.ndim > 1 and logits.shape[:1] + logits.shape[2:] == targets.shape
    if one_a_class and logits.shape[1] > 1:
        logits = logits.movedim(1, -1).flatten(end_dim=-2) if logits.ndim > 2 else logits
    elif logits.ndim == 1 and targets.ndim == 0 and len(logits) > 1:
        logits = logits[None]
    elif one_a_class or (logits.shape == targets.shape and math.prod(logits.shape[1:2]) == 1):
        logits = torch.stack([torch.zeros_like(logits).flatten(), logits.flatten()], dim=1)
    else:
        raise InvalidInputError(
            f"logits has shape {tuple(logits.shape)} and targets has shape {tuple(targets.shape)}, "
            "but they must be (N, C, ...) and (N, ...) or, for binary logits, (N,) and (N,). "
            "Targets are class indices, not one-hot rows."
        )

    flat = targets.flatten()
    indices = flat.long()
    if len(flat) and not flat.is_floating_point():
        # The usual batch passes in one step. The masks below would cost a tenth of the loss.
        low, high = map(int, indices.aminmax())
        if low >= 0 and high < logits.shape[1] and not low <= ignore_index <= high:
            return Predictions(logits, indices)
    kept = indices != ignore_index
    bad = kept & ((indices < 0) | (indices >= logits.shape[1]) | (indices != flat))
    if bad.any():
        row = int(bad.nonzero()[0])
        raise InvalidInputError(
            f"targets[{row}] is {flat[row].item()}, but targets are whole numbers from 0 to "
            f"{logits.shape[1] - 1}, or ignore_index ({ignore_index})."
        )
    return Predictions(logits[kept], indices[kept], kept)


def require(holds: bool, name: str, value: object, rule: str) -> None:
    if not holds:
        raise InvalidInputError(f"{name} is {value!r}, but it must be {rule}.")
