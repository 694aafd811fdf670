"""Which figures each line of the changelog may move."""

import re
from typing import NamedTuple

from harness.released import LAST_RELEASE, SECOND_RELEASE


class Change(NamedTuple):
    words: str
    """As they stand in the changelog."""
    calls: list[str]
    """Patterns that a call's name must all match. It holds the case's features, and the call."""
    figures: str = ""
    """A pattern for the figure's path."""

    def explains(self, call: str, path: str) -> bool:
        applies = all(re.search(pattern, call) for pattern in self.calls)
        return applies and bool(re.search(self.figures, path))


_COUNTS, _WEIGHTS = "-(labels|positives)", "by_label|by_score|base_rate"
_FITS = " (fit|costs|backtest)"  # a cutoff for costs rests on a fit
_OF_THE_MAP = "^/(?!n$|curve|evaluation/raw)"
_UNCERTAINTY = "interval|status|noise_floor|advice|warnings|verdict|miscalibrated_segments"

CHANGES_SINCE = {
    LAST_RELEASE: [
        Change("A fit on `counts`", [_COUNTS, "^(?!.*groups)", _FITS], "^/(?!n$|curve)"),
        Change("Segments no longer change the total", ["segments", " fit"], _OF_THE_MAP),
        Change("`venn_abers` follows its definition", ["venn_abers", " fit"], _OF_THE_MAP),
        Change("Multi-label rows with tied scores", ["multilabel.*coarse", " fit"], _OF_THE_MAP),
        Change(
            "rates that differ only by rounding",
            [_WEIGHTS, "auto|isotonic| costs", _FITS],
            _OF_THE_MAP,
        ),
        Change(
            "The labels of one multi-label row",
            ["multilabel", "^(?!.*groups)", " (fit|report|precision|recall)"],
            "^/(served|evaluation/(?!raw)|bound|counts|flagged|precision|recall|rule)"
            f"|^/(raw_)?threshold|_p$|rows_needed|{_UNCERTAINTY}",
        ),
        Change("`net_benefit` is null", [], "net_benefit"),
        Change("The band of `smooth_curve`", [" report"], r"smooth_curve/\d+/observed_interval"),
        Change("a thresholds `curve`", [], "^/curve"),
        Change("Backtests change with both", [" backtest"]),
        Change("The sentences in `advice` and `detail`", [], "/(advice|detail)$"),
    ],
    SECOND_RELEASE: [
        Change("A new binary `auto` map", ["auto|multilabel| costs", _FITS], _OF_THE_MAP),
        Change("is `inconclusive` in place of `consistent`", [], "status|advice"),
        Change("Tests reject on few groups", [f"groups|multilabel|{_COUNTS}"], _UNCERTAINTY),
        Change("The noise floor and the tests", [_WEIGHTS], _UNCERTAINTY),
        Change(
            "Thresholds give a `bound`",
            [f"groups|multilabel|{_COUNTS}|{_WEIGHTS}", " (precision|recall)"],
            "^/(?!curve)",
        ),
        Change("rank exactly alike", ["multiclass-logit.*coarse"], "auc"),
        Change("A backtest's first fit", [" backtest"]),
    ],
}
