"""What probabilities imply before their labels come. It holds only while calibration does."""

import numpy as np

from calibrant.numerics.arrays import Floats, mean
from calibrant.rows.tasks import Multiclass, Task
from calibrant.stats.metrics.auc import Ranking
from calibrant.stats.metrics.outcomes import Outcomes


def implied(probabilities: Floats, weights: Floats, task: Task) -> dict[str, float | None]:
    """The rate, Brier score and AUC, if each row came true as often as its probability says."""
    if isinstance(task, Multiclass):
        brier = 1 - np.vecdot(probabilities, probabilities)
        rate = mean(probabilities.max(axis=1), weights)
        return {"rate": rate, "brier": mean(brier, weights), "auc": None}
    order = np.argsort(probabilities, axis=None)
    p, weights = probabilities.ravel()[order], weights[order // (len(order) // len(weights))]
    return {
        "rate": mean(p, weights),
        "brier": mean(p * (1 - p), weights),
        "auc": Ranking(Outcomes(p, p, weights)).auc,
    }
