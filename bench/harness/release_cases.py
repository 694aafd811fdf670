"""Answers the cases of a comparison, with whichever release of Calibrant is on the path.

python -m harness.release_cases OUTPUT [DATA_FOLDER]. It uses only what every release documents.
"""

import json
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import calibrant
from harness.combinations import Columns, Combination, figures, taken
from harness.data import real_files

DRAWS, REAL_ROWS = 300, 4_000
_STREAMS = {"electricity": "1997-01-01", "beijing_smog": "2011-10-01"}
_OF_THE_RUN = ("/created_at", "/calibrant_version")


@dataclass(frozen=True)
class Case:
    name: str
    """Words for its features, joined by hyphens."""
    rows: Columns
    options: dict[str, Any]
    method: str = "auto"

    def calls(self) -> dict[str, Callable[[], Any]]:
        measured = partial(_dumped, **self.rows, **self.options)
        calls = {
            "fit": self._fit,
            "report": partial(measured, calibrant.report),
            "precision": partial(measured, calibrant.thresholds, min_precision=0.6),
        }
        if self.rows["scores"].ndim == 1:
            costs = {"cost_false_positive": 1, "cost_false_negative": 4}
            calls["recall"] = partial(measured, calibrant.thresholds, min_recall=0.8)
            calls["costs"] = partial(measured, calibrant.thresholds, **costs)
        return calls

    def _fit(self) -> dict[str, Any]:
        fitted = calibrant.fit(**self.rows, **self.options, method=self.method)
        some = taken(self.rows, slice(None, None, len(self.rows["scores"]) // 25))
        served = fitted.apply(some["scores"], segments=some.get("segments"))
        shown = ("n", "evaluation", "warnings", "segment_effects")
        return {"served": served.tolist()} | {name: fitted.export().get(name) for name in shown}


def _dumped(call: Callable[..., Any], **arguments: Any) -> Any:
    return call(**arguments).model_dump(mode="json")


def _real_cases(folder: Path) -> Iterator[Case]:
    for name, data in real_files(folder).items():
        rows = {"scores": data.scores[:REAL_ROWS], "labels": data.labels[:REAL_ROWS]}
        task = "binary" if data.scores.ndim == 1 else "multiclass"
        for method in ("auto", "isotonic", "temperature"):
            yield Case(f"{name}-{task}-{method}", rows, {"score_type": data.score_type}, method)
    for path in sorted((folder / "segments").iterdir()):
        table = pd.read_csv(path, nrows=REAL_ROWS)
        segments = {name: table[name].to_numpy() for name in table.columns.drop(["score", "label"])}
        rows = {"scores": table.score.to_numpy(), "labels": table.label.to_numpy()}
        yield Case(
            f"{path.name.partition('.')[0]}-auto-segments", rows | {"segments": segments}, {}
        )
    votes = pd.read_csv(folder / "field/moderation.csv.gz", nrows=REAL_ROWS)
    columns = {"scores": votes.score, "counts": votes.raters, "positives": votes.votes}
    yield Case("moderation-auto-positives", {k: v.to_numpy() for k, v in columns.items()}, {})


def every_call(folder: Path | None) -> Iterator[tuple[str, Callable[[], Any]]]:
    drawn = map(Combination.drawn, range(DRAWS))
    cases = [Case(str(case), case.rows(600), case.options, case.method) for case in drawn]
    for case in cases + (list(_real_cases(folder)) if folder else []):
        yield from ((f"{case.name} {kind}", call) for kind, call in case.calls().items())
    for name, fit_until in _STREAMS.items() if folder else ():
        table = pd.read_csv(f"{folder}/streams/{name}.csv.gz", nrows=15_000)
        rows = {"scores": table.score, "labels": table.label, "timestamps": table.timestamp}
        yield (
            f"{name}-auto backtest",
            partial(_dumped, calibrant.backtest, **rows, fit_until=fit_until),
        )


def answer(call: Callable[[], Any]) -> dict[str, Any]:
    try:
        return {k: v for k, v in figures(call()).items() if not k.endswith(_OF_THE_RUN)}
    except (ValueError, np.linalg.LinAlgError) as error:
        return {"/refused": str(error)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    output, *data = map(Path, sys.argv[1:])
    answers = {name: answer(call) for name, call in every_call(data[0] if data else None)}
    output.write_text(json.dumps({"source": calibrant.__file__, "answers": answers}))
