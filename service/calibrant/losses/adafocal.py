"""AdaFocal (Ghosh et al. 2022): focal loss whose γ follows the calibration of validation rows."""

import math
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from calibrant.losses.focal import ModulatedLoss, Reduction, almost_one
from calibrant.losses.inputs import read, require

_SWITCH = 0.2
_LOWEST = -2.0
_HIGHEST = 20.0


class AdaFocalLoss(ModulatedLoss):
    """One γ for each equal-mass bin of validation confidence. Call ``update`` once an epoch.

    A row takes the γ of the bin that holds its p_t. A positive γ gives -(1 - p_t)^γ log p_t, which
    lowers confidence; a negative one gives -(1 + p_t)^|γ| log p_t, which raises it.
    ``gammas`` and the inner bin ``edges`` are buffers, so they travel in ``state_dict``.
    """

    gammas: Tensor
    edges: Tensor

    def __init__(
        self,
        bins: int = 15,
        *,
        rate: float = 1.0,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(weight, ignore_index, reduction)
        require(isinstance(bins, int) and bins > 0, "bins", bins, "a positive whole number")
        require(0 < rate < math.inf, "rate", rate, "finite and positive")
        self.rate = rate
        dtype = torch.promote_types(torch.get_default_dtype(), torch.float32)
        self.register_buffer("gammas", torch.ones(bins, dtype=dtype))
        self.register_buffer("edges", torch.linspace(0, 1, bins + 1, dtype=dtype)[1:-1].clone())

    @torch.no_grad()
    def update(self, logits: Tensor, targets: Tensor) -> None:
        """Move each bin's γ by its confidence less its accuracy, over all validation rows."""
        confidence, right = read(logits, targets, self.ignore_index).top()
        require(len(confidence) > 0, "the number of targets", 0, "at least 1")
        require(bool(confidence.isfinite().all()), "a row of logits", math.nan, "finite")

        bins = len(self.gammas)
        cuts = torch.arange(1, bins, device=confidence.device) * len(confidence) // bins
        self.edges.copy_(confidence.sort().values[cuts])
        # A sum through a mask gives the same bits on every run, which index_add on a GPU does not.
        members = self._bins(confidence) == torch.arange(bins, device=confidence.device)[:, None]
        sizes = members.sum(dim=1).clamp(min=1)
        gaps = (members * (confidence - right.to(confidence))).sum(dim=1) / sizes

        old = self.gammas.to(gaps)
        moved = old * torch.exp(self.rate * gaps * old.sign())
        # An empty bin does not move, and a γ that sits at the switch must not flip for that.
        crossed = (moved.abs() < _SWITCH) & (moved != old)
        self.gammas.copy_(
            torch.where(crossed, -_SWITCH * old.sign(), moved).clamp(_LOWEST, _HIGHEST)
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """A cast to half precision must not round the state, or the edges would merge."""
        state = {name: getattr(self, name) for name in ("gammas", "edges")}
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        for name, exact in state.items():
            if (cast := getattr(self, name)).itemsize < exact.itemsize and cast.itemsize < 4:
                setattr(self, name, exact.to(cast.device))
        return self

    def _bins(self, probabilities: Tensor) -> Tensor:
        # In the edges' own precision, so that the row that made an edge lies on it.
        edges = self.edges.to(probabilities.device)
        return torch.bucketize(probabilities.to(edges.dtype), edges, right=True)

    def _factor(self, p_true: Tensor) -> Tensor:
        gammas = self.gammas.to(p_true).index_select(0, self._bins(p_true.detach()))
        signs = gammas.sign() * -almost_one(p_true.dtype)
        # exp and log, because pow with a tensor of exponents is slow, most of all backwards.
        return torch.exp(gammas.abs() * torch.log1p(signs * p_true))
