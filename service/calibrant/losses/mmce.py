"""Maximum mean calibration error (Kumar et al. 2018), as a training penalty."""

import torch
from torch import Tensor, nn

from calibrant.losses.inputs import read

_WIDTH = 0.4


class MMCELoss(nn.Module):
    """The penalty alone, as a root: add a multiple of it to cross-entropy.

    MMCE² = Σ aᵢ aⱼ exp(-|rᵢ - rⱼ| / 0.4), where r is the confidence in the predicted class. With
    c = 1 where that class is right, a = (c - r) / m. ``weighted`` divides by the number of right,
    or of wrong, rows instead. That form is not 0 for a calibrated model, so it is no metric.
    It belongs to the whole batch, so there is no ``reduction``.
    """

    def __init__(self, weighted: bool = False, *, ignore_index: int = -100) -> None:
        super().__init__()
        self.weighted = weighted
        self.ignore_index = ignore_index

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        confidence, right = read(logits, targets, self.ignore_index).top()
        counts = torch.where(right, right.sum(), (~right).sum()) if self.weighted else len(right)
        residuals = (right.to(confidence) - confidence) / counts

        # In sorted order the kernel is a product of one factor a row, so no m × m matrix is made.
        confidence, order = confidence.sort(stable=True)
        residuals = residuals[order]
        factors = torch.exp(confidence / _WIDTH)
        below = torch.cumsum(residuals * factors, dim=0)
        square = (residuals * (2 * below / factors - residuals)).sum()
        # The root's slope is infinite at 0, so that case is kept out of the backward pass.
        vanishes = square <= torch.finfo(square.dtype).tiny
        return torch.where(vanishes, 0, torch.where(vanishes, 1, square).sqrt())

    def extra_repr(self) -> str:
        return f"weighted={self.weighted}"
