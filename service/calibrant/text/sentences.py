"""The sentences and table cells that the command line and the dashboard share."""

from typing import NamedTuple

from calibrant.errors import listed, quote
from calibrant.rows.segments import key_of
from calibrant.rows.space import Space
from calibrant.schemas.base import Interval
from calibrant.schemas.decisions import BacktestAlarm, Losses
from calibrant.schemas.diagrams import Diagram
from calibrant.schemas.models import Candidate, Event, SegmentEffect
from calibrant.schemas.monitoring import (
    CalibrationState,
    ClassifierState,
    Drift,
    Expected,
    LabelDelay,
    Recent,
    ScoreState,
    Window,
)
from calibrant.schemas.reports import (
    Figures,
    NoiseFloor,
    ReliabilityBin,
    SegmentReport,
    Summary,
    ranked,
)
from calibrant.stats.psi import MIN_SCORES
from calibrant.text.alarms import headline
from calibrant.text.rates import duration, percents

_ROWS = {
    "status": "Status",
    "ece": "ECE",
    "noise": "ECE from noise alone",
    "smooth_ece": "Smooth ECE",
    "classwise_ece": "Classwise ECE",
    "brier": "Brier score",
    "log_loss": "Log loss",
    "auc": "AUC",
    "accuracy": "Accuracy",
    "events": "Events",
    "expected_events": "Expected events",
    "calibration_in_the_large": "Calibration-in-the-large",
    "slope": "Slope",
    "intercept": "Intercept",
    "mean_predicted": "Mean predicted",
    "observed_rate": "Observed rate",
    "predicted_over_observed": "Predicted / observed",
    "ici": "ICI",
    "e90": "E90",
    "emax": "Emax",
    "binomial_p": "Binomial p, for too low",
    "jeffreys_p": "Jeffreys p, for too low",
}
EXPECTED = "What the probabilities imply, labeled or not. It holds only while calibration does."
POLICIES = {
    "raw": "Raw scores",
    "first_fit": "First fit",
    "refit_on_alarm": "Refit on alarm",
    "auto_refit": "Auto refit",
}
_NONE = "–"


class TaskWords(NamedTuple):
    classes: str
    output: str
    whole: str
    whole_title: str


TASK_WORDS = {
    "binary": TaskWords(
        "positive class {positive}, negative class {first}", "", "", "Positive class: {positive}"
    ),
    "multiclass": TaskWords("classes {every}", "class", "the top label", "The top label"),
    "multilabel": TaskWords(
        "independent labels {every}", "label", "all together", "All labels together"
    ),
}


def classes(space: Space) -> str:
    """Describe a model's classes in words, such as "positive class 1, negative class 0"."""
    first, positive, *_ = space.classes
    words = TASK_WORDS[space.task.name].classes
    return words.format(first=first, positive=positive, every=listed(space.classes, 6))


def title_of_the_whole(space: Space) -> str:
    """Return the title of the overall reliability diagram, as opposed to one class's."""
    return TASK_WORDS[space.task.name].whole_title.format(positive=space.classes[1])


def number(value: float | None) -> str:
    if value is None:
        return _NONE
    return f"{value:.4f}" if value == 0 or abs(value) >= 0.01 else f"{value:#.3g}"


def figure_rows(*sides: Summary, drawn: Diagram | None = None) -> list[list[str]]:
    """Build a table with a row for each metric that the raw or the calibrated summary has.

    A diagram can supply the noise floors.
    """
    rows = {name: [title, *(_cell(side, name) for side in sides)] for name, title in _ROWS.items()}
    if drawn and not isinstance(sides[0], Figures):
        floors = [side.noise if side else None for side in (drawn.raw, drawn.calibrated)][
            : len(sides)
        ]
        rows["noise"][1:] = map(_up_to, floors)
    return [row for row in rows.values() if set(row[1:]) != {_NONE}]


def _up_to(floor: NoiseFloor | None) -> str:
    return f"up to {number(floor.p95)}" if floor else _NONE


def _cell(side: Summary, name: str) -> str:
    """Format the metric ``name`` of a summary as a table cell."""
    if name == "noise":
        return _up_to(side.ece_noise_floor if isinstance(side, Figures) else None)
    value = getattr(side, name, None)
    if value is not None and name in ("events", "expected_events"):
        return f"{value:,.1f}".removesuffix(".0")
    return value if isinstance(value, str) else number(value)


def interval_rows(*sides: Summary) -> list[list[str]]:
    """Build a table with a row for each metric that has a 95% interval, raw or calibrated."""
    by_side = [getattr(side, "intervals", None) for side in sides]
    rows = [
        [title, *(_span(getattr(intervals, name, None)) for intervals in by_side)]
        for name, title in _ROWS.items()
    ]
    return [row for row in rows if set(row[1:]) != {_NONE}]


def _span(interval: Interval | None) -> str:
    return " to ".join(map(number, interval or ())) or _NONE


def inconclusive(rows_needed: int | None) -> str:
    """Explain that the rows are too few to judge calibration, and how many would be enough."""
    remedy = f"Label about {rows_needed:,}." if rows_needed else "Label more, and more varied ones."
    return f"There are too few rows to tell whether they are calibrated. {remedy}"


def bin_row(row: ReliabilityBin) -> list[str]:
    interval = _span(row.observed_interval)
    span = f"{row.lower:.3g} to {row.upper:.3g}"
    return [span, f"{row.count:,}", number(row.predicted), number(row.observed), interval]


def window_row(window: Window) -> list[str]:
    figures = window.mean_predicted, window.observed_rate, window.ece, window.ece_noise_floor.p95
    return [
        f"{window.start:%Y-%m-%d %H:%M}" + " (provisional)" * window.provisional,
        f"{window.n:,}",
        *map(number, figures),
        _span(window.estimated_rate_interval),
    ]


def mean_brier(windows: list[Window]) -> str:
    return number(sum(w.n * w.brier for w in windows) / sum(w.n for w in windows))


def part_rows(
    kind: str, parts: dict[str, SegmentReport], worst: list[str] | None = None
) -> tuple[list[str], list[list[str]]]:
    """Return the headings and rows of the table of segments or labels, the worst first.

    The metrics are of what would be served: the calibrated probabilities, or else the raw scores.
    """
    names = ("status", "mean_predicted", "observed_rate", "ece", "noise", "auc")
    order = ranked(parts, [key for key in worst or () if key in parts])
    rows = [
        [
            key,
            f"{parts[key].n:,}",
            *(_cell(parts[key].calibrated or parts[key].raw, n) for n in names),
        ]
        for key in order
    ]
    calibrated = any(part.calibrated for part in parts.values())
    heading = f"Calibrated {kind}" if calibrated else kind.capitalize()
    return [heading, "Rows", "Status", "Predicted", "Observed", "ECE", "Noise", "AUC"], rows


def event_rows(parts: dict[str, SegmentReport]) -> tuple[list[str], list[list[str]]]:
    """Return a validator's table of observed and expected events by segment, lowest risk first.

    Segments are grades or sites, for example. The figures are of what would be served.
    """
    names = "events", "expected_events", "predicted_over_observed", "binomial_p", "jeffreys_p"
    sides = {key: part.calibrated or part.raw for key, part in parts.items()}
    rows = [
        [key, f"{parts[key].n:,}", *(_cell(sides[key], name) for name in (*names, "status"))]
        for key in sorted(sides, key=lambda key: sides[key].mean_predicted or 0)
        if getattr(sides[key], "events", None) is not None
    ]
    headings = "Events", "Expected", "Predicted / observed", "Binomial p", "Jeffreys p", "Status"
    return ["Segment", "Rows", *headings], rows


def effect_rows(effects: list[SegmentEffect]) -> list[list[str]]:
    """Return a table row for each segment with a fitted shift: its size, shift and interval."""
    return [
        [
            key_of(e.column, e.value),
            f"{e.n:,}",
            f"{e.shift:+.2f}",
            "{:+.2f} to {:+.2f}".format(*e.interval),
        ]
        for e in effects
        if e.shift
    ]


def when_and_who(event: Event) -> str:
    return f"{event.created_at:%Y-%m-%d %H:%M} UTC, by {event.actor or 'a caller without a key'}"


def segments(drift: Drift) -> str:
    """Say in a sentence how many segments are monitored, and which have drifted."""
    off = [quote(state.segment) for state in drift.segments if state.status == "drift"]
    which = "the largest " * drift.segments_truncated
    return f"Segments: of {which}{len(drift.segments):,} watched, " + (
        f"{listed(off)} drifted." if off else "none has drifted."
    )


def segment(drift: Drift, key: str) -> str:
    """Describe one segment's drift status, or say why it is not monitored."""
    watched = next((state for state in drift.segments if state.segment == key), None)
    if watched is None:
        return "it is not watched: it has no labeled rows since the activation, or too few."
    return f"{watched.status}, with evidence {watched.evidence:.2f} from {watched.n:,} rows."


def classifier_rows(states: list[ClassifierState]) -> tuple[list[str], list[list[str]]]:
    rows = [
        [
            s.classifier or "(no tag)",
            str(s.version),
            f"{s.n:,}",
            s.status.replace("_", " "),
            f"{s.evidence:.2f}",
        ]
        for s in states
    ]
    return ["Classifier", "Version", "Rows judged", "Status", "Evidence (1 is an alarm)"], rows


def label_delays(curve: list[LabelDelay]) -> str:
    """Say in a sentence how soon half, and 95%, of the positive labels arrive."""
    if not curve:
        return ""
    half, most = (
        duration(next(point.seconds for point in curve if point.share >= share) * 1e6)
        for share in (0.5, 0.95)
    )
    return f"Half of the positives are known within {half}, and 95% within {most}."


def estimated_rate(drift: Drift) -> str:
    """State the estimated positive rate of all predictions, labeled or not, with its interval."""
    if drift.estimated_rate is None or drift.estimated_rate_interval is None:
        return ""
    rates = percents(drift.estimated_rate, *drift.estimated_rate_interval)
    text = "The positive rate over these dates, unlabeled rows included, is about {} ({} to {})."
    return text.format(*rates)


def columns(names: dict[str, list[str]] | None) -> str:
    """Say in a sentence which of a file's columns each field was read from."""
    parts = (
        f"{field} from {listed(map(quote, headings), 4)}"
        for field, headings in (names or {}).items()
    )
    return f"Read {'; '.join(parts)}." if names else ""


def skipped(count: int) -> str:
    """Say how many rows were left out and why, or nothing if none were."""
    if not count:
        return ""
    rows = f"{count:,} {'row' if count == 1 else 'rows'}"
    return f"Left out {rows} with a blank score or label, or too young for a final label."


def blend(candidates: list[Candidate]) -> str:
    """List the methods in a blend, each with its weight."""
    return listed(f"{c.method} {c.weight:.0%}" for c in candidates if c.weight >= 0.005)


def status(calibration: str, recent: Recent) -> str:
    """Word the calibration status briefly. A bare `ok` means enough rows, and calibrated."""
    standing = standing_of(calibration, recent)
    return "unchanged, but miscalibrated" if standing == "off" else standing.replace("_", " ")


def standing_of(calibration: str, recent: Recent) -> str:
    """Refine the status `ok` to `too_few_rows`, or to `off` if recent rows are miscalibrated."""
    if calibration == "ok" and recent.too_few:
        return "too_few_rows"
    return "off" if calibration == "ok" and recent.status == "miscalibrated" else calibration


def calibration(state: CalibrationState, *, with_remedy: bool = True) -> str:
    """Explain a model's calibration status in production, and what to do about it."""
    recent = state.recent
    rates = "it predicted {} and {} came true".format(
        *percents(recent.mean_predicted or 0, recent.observed_rate or 0)
    )
    if state.status == "no_data":
        return "There are no labels to judge by yet. Send scores with IDs, and then their labels."
    if state.status == "inconclusive":
        return "The labels cannot show whether calibration holds."
    if state.status == "stale":
        return "Labels have stopped arriving, so drift would go unseen. Check their feed."
    if state.status == "ok" and recent.too_few:
        so_far = f" So far {rates}." if recent.n else ""
        rows = f"{recent.n:,} labeled row{'s' * (recent.n != 1)}"
        return f"With {rows}, there are too few to tell. Keep sending labels.{so_far}"
    if state.status == "ok" and recent.status == "miscalibrated":
        return (
            f"Unchanged since the fit, but miscalibrated on the newest {recent.n:,} rows, where "
            f"{rates}.{' Refit it.' if with_remedy else ''}"
        )
    if state.status == "ok":
        return (
            f"No drift in {state.rows:,} labeled rows, and the newest are consistent with being "
            "calibrated. There is nothing to do."
        )
    # A newer service may know a status that comes without a change.
    return f"{headline(state)}. Refit it, or roll back the change upstream." if state.region else ""


def scores(state: ScoreState) -> str:
    """Say in a sentence whether recent scores are distributed like those of the fit."""
    if state.psi is None:
        return "No score has arrived since this version was activated."
    if state.n < MIN_SCORES:
        return f"Too few scores to tell: {state.n:,} of the {MIN_SCORES} needed."
    how = "differently from" if state.status == "shifted" else "like"
    return f"The latest {state.n:,} scores are spread {how} the fit's (PSI {state.psi:.2f})."


def expected_rows(windows: list[Expected]) -> tuple[list[str], list[list[str]]]:
    """Return the headings and rows of the table of metrics that the probabilities imply."""
    rows = [
        [f"{w.start:%Y-%m-%d %H:%M}", f"{w.n:,}", *map(number, (w.rate, w.brier, w.auc))]
        for w in windows
    ]
    return ["From (UTC)", "Rows", "Rate", "Brier score", "AUC"], rows


def loss_rows(losses: Losses) -> list[list[str]]:
    """Return a table row with the log loss of each refit policy in a backtest."""
    return [[title, number(getattr(losses, name))] for name, title in POLICIES.items()]


def replayed_alarm(alarm: BacktestAlarm) -> str:
    """Describe an alarm that a backtest raised, and whether a refit then won."""
    repair = f"A refit won on {alarm.refit_at:%Y-%m-%d}." if alarm.refit_at else "No refit won."
    return f"Alarm on {alarm.known_at:%Y-%m-%d}. {alarm.summary} {repair}"
