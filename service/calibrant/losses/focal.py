"""Focal loss (Lin et al. 2017)."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from calibrant.losses.inputs import read, require

Reduction = Literal["mean", "sum", "none"]


class ModulatedLoss(nn.Module):
    """Cross-entropy times a factor for each row, with the options of ``nn.CrossEntropyLoss``."""

    weight: Tensor | None

    def __init__(self, weight: Tensor | None, ignore_index: int, reduction: Reduction) -> None:
        super().__init__()
        require(reduction in ("mean", "sum", "none"), "reduction", reduction, "mean, sum or none")
        if weight is not None:
            weight = torch.as_tensor(weight)
            usable = weight.ndim == 1 and bool((weight >= 0).all())
            require(usable, "weight", weight, "flat and not negative")
        self.register_buffer("weight", weight)
        self.ignore_index = ignore_index
        self.reduction = reduction

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        predictions = read(logits, targets, self.ignore_index)
        # -log p_t, from log-softmax, which stays finite where p_t rounds to 0.
        surprise = nn.functional.cross_entropy(
            predictions.logits, predictions.targets, reduction="none"
        )
        losses = self._factor(torch.exp(-surprise)) * surprise
        total: Tensor | int = max(len(losses), 1)  # 0, not NaN, where every row is ignored
        if self.weight is not None:
            k = predictions.logits.shape[1]
            require(len(self.weight) == k, "weight's length", len(self.weight), f"{k}, one a class")
            weights = self.weight.to(losses)[predictions.targets]
            losses = losses * weights
            total = torch.where(weights.any(), weights.sum(), 1)
        if self.reduction != "none":
            return losses.sum() if self.reduction == "sum" else losses.sum() / total
        if predictions.kept is not None:
            losses = losses.new_zeros(len(predictions.kept)).masked_scatter(
                predictions.kept, losses
            )
        return losses.reshape(targets.shape)

    def _factor(self, p_true: Tensor) -> Tensor:
        raise NotImplementedError


def almost_one(dtype: torch.dtype) -> float:
    """Times p_t, it keeps 1 - p_t off 0, where a power below 1 has an infinite slope."""
    return 1 - torch.finfo(dtype).eps


class FocalLoss(ModulatedLoss):
    """-(1 - p_t)^γ log p_t, where p_t is the true class's probability. γ = 0 is cross-entropy."""

    def __init__(
        self,
        gamma: float = 2.0,
        *,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(weight, ignore_index, reduction)
        require(0 <= gamma < math.inf, "gamma", gamma, "finite and not negative")
        self.gamma = gamma

    def _factor(self, p_true: Tensor) -> Tensor:
        return (1 - almost_one(p_true.dtype) * p_true).pow(self.gamma)

    def extra_repr(self) -> str:
        return f"gamma={self.gamma}"
