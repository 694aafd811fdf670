"""Results, as a person wants to read them."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from pydantic import BaseModel
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from calibrant import clock
from calibrant.cli.flags import printable
from calibrant.errors import listed, quote
from calibrant.schemas.base import Notice
from calibrant.schemas.decisions import Backtest, Thresholds
from calibrant.schemas.models import Model, ModelPage, Version, VersionPage
from calibrant.schemas.monitoring import AlertPage, Drift, Ingested, MonitorSettings
from calibrant.schemas.reports import Report
from calibrant.text import conclusions, decisions, sentences
from calibrant.text.rates import duration
from calibrant.text.wording import on_the_command_line, worded

Shown = TypeVar("Shown", bound=BaseModel)
_WINDOWS = 14
_console = Console(highlight=False, markup=False, emoji=False)


def show(result: Shown, for_people: Callable[[Shown], None], as_json: bool) -> None:
    """Print a result as JSON, or in readable form with ``for_people``."""
    if as_json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
    else:
        for_people(result)


def version(fitted: Version) -> None:
    """Print a new version: whether it is active, its held-out evaluation and its warnings."""
    state = "active" if fitted.active else "not active"
    name = f"{fitted.model_id} version {fitted.version}"
    _say(f"{name}: {fitted.method} on {fitted.n:,} rows, {state}", "bold")
    if (held := fitted.held_back) and not fitted.active:
        _say(f"Not activated ({held.reason}): {held.detail}", "bold yellow")
        as_challenger = "" if held.default else " --no-default"
        _say(
            f"Version {held.active_version} stays active. To serve this one all the same: "
            f"calibrant activate {fitted.model_id} {fitted.version}{as_challenger}"
        )
    if conclusion := conclusions.of_fit(fitted, on_the_command_line):
        _say(conclusion.text, "" if held else "bold")
    _say(sentences.columns(fitted.columns))
    _say(sentences.skipped(fitted.skipped))
    if fitted.candidates:
        _say(f"Blend: {sentences.blend(fitted.candidates)}")
    if evaluation := fitted.evaluation:
        _table(
            ["Held out", "Raw", "Calibrated"],
            sentences.figure_rows(evaluation.raw, evaluation.calibrated),
        )
        if effects := sentences.effect_rows(fitted.segment_effects[:10]):
            _table(["Segment", "Rows", "Shift in logits", "95% interval"], effects)
    _warn([notice for notice in fitted.warnings if notice.code != "not_activated"])


def report(result: Report) -> None:
    """Print a calibration report: its conclusion, metrics, reliability bins and segments."""
    subject = f", against {result.model_id} version {result.version}" if result.model_id else ""
    _say(conclusions.of_report(result, on_the_command_line).text, "bold")
    _say(f"{result.n:,} rows{subject}")
    _say(sentences.columns(result.columns))
    _say(sentences.skipped(result.skipped))
    sides = [side for side in (result.raw, result.calibrated) if side]
    _table(["", "Raw", "Calibrated"][: len(sides) + 1], sentences.figure_rows(*sides))
    if intervals := sentences.interval_rows(*sides):
        _table(["95% interval", "Raw", "Calibrated"][: len(sides) + 1], intervals)
    if reliability := sides[-1].reliability:
        heading = "Calibrated bin" if result.calibrated else "Bin"
        _table(
            [heading, "Rows", "Predicted", "Observed", "95% interval"],
            map(sentences.bin_row, reliability),
        )
    for kind, parts in (("label", result.labels), ("segment", result.segments)):
        if parts:
            _table(*sentences.part_rows(kind, parts, result.miscalibrated_segments))
    headings, events = sentences.event_rows(result.segments or {})
    if events:
        _table(headings[:-1], [row[:-1] for row in events])  # the table above has the status
    _warn(result.warnings)


def thresholds(result: Thresholds) -> None:
    """Print the recommended cutoff, its rule, and its metrics on the given rows."""
    _say(result.advice, "bold")
    _say(sentences.columns(result.columns))
    _say(sentences.skipped(result.skipped))
    if result.lower:
        _say(f"Rule: {decisions.routing(result)['Python']}")
    elif result.rule:
        _say(f"Rule: {decisions.comparison(result.rule)}")
    # Cutoffs are printed in full: a rounded one could flag other rows.
    figures = [
        [name.replace("_", " ").capitalize(), value if "threshold" in name else f"{value:.4g}"]
        for name, value in result
        if type(value) is float
    ]
    if figures:
        _table(["On these rows", ""], figures)
    if result.parts:
        _table(*decisions.part_rows(result.parts))
    _warn(result.warnings)


def backtest(result: Backtest) -> None:
    _say(result.advice, "bold")
    _say(f"{result.n:,} rows replayed, after a fit on {result.n_fit:,}")
    _say(sentences.skipped(result.skipped))
    for alarm in result.alarms:
        _say(sentences.replayed_alarm(alarm))
    _table(["", "Log loss"], sentences.loss_rows(result.log_loss))
    _warn(result.warnings)


def refit(fitted: Version) -> None:
    """Print a refitted version, and how it compares with the version that it would replace."""
    version(fitted)
    if fitted.comparison and not (fitted.held_back and fitted.held_back.reason == "no_win"):
        _say(fitted.comparison.advice or "", "bold")


def versions(page: VersionPage) -> None:
    rows = (
        [
            f"{v.version}{' (active)' * v.active}",
            f"{v.created_at:%Y-%m-%d %H:%M}",
            v.method,
            f"{v.n:,}",
            (v.evaluation and v.evaluation.verdict) or "",
            v.classifier or "",
        ]
        for v in page.versions
    )
    _table(["Version", "Created (UTC)", "Method", "Rows", "Verdict", "Classifier"], rows)


def alerts(page: AlertPage) -> None:
    for alert in page.alerts:
        state = "resolved" if alert.resolved_at else "open"
        _say(f"{alert.created_at:%Y-%m-%d %H:%M} UTC, {alert.kind}, {state}: {alert.summary}")
    if not page.alerts:
        _say("No alerts so far.")


def ingested(counts: Ingested) -> None:
    """Print the counts of posted observations, such as stored and duplicates, and any warnings."""
    _say(", ".join(f"{count:,} {name}" for name, count in counts if isinstance(count, int)) + ".")
    _say(sentences.columns(counts.columns))
    _warn(counts.warnings)


def models(page: ModelPage) -> None:
    if not page.models:
        _say("No models yet. `calibrant fit MODEL FILE` makes one, and `calibrant demo` several.")
        return
    rows = ([m.model_id, m.score_type, listed(m.classes, 3), *_versions(m)] for m in page.models)
    _table(["Model", "Scores", "Classes", "Active", "Latest"], rows)


def _versions(model: Model) -> tuple[object, str]:
    """Return the table cells for a model's active and latest versions."""
    held = " (held back)" * bool(model.held_back_version)
    return model.active_version or "none", f"{model.latest_version}{held}"


def demo(page: ModelPage) -> None:
    models(page)
    _say("Open the service's address in a browser, or try `calibrant drift demo-drifting`.")


def settings(monitor: MonitorSettings) -> None:
    def shown(name: str, value: object) -> object:
        if name.endswith("_seconds") and isinstance(value, int | float) and value:
            return f"{value:.12g} ({duration(round(value * clock.SECOND))})"
        return "none" if value is None else f"{value:.12g}" if type(value) is float else value

    _table(["Setting", "Value"], ([name, shown(name, value)] for name, value in monitor))


def activated(model: Model) -> None:
    """Print which versions a model serves after an activation, and any pause of auto_refit."""
    _say(f"{model.model_id} now serves version {model.active_version}.")
    for tag, number in model.classifiers.items():
        if number != model.active_version:
            _say(f"Callers that name the classifier {quote(tag)} get version {number}.")
    if model.paused_until:
        _say(
            f"auto_refit is paused until {model.paused_until:%Y-%m-%d %H:%M} UTC. To end the pause "
            f"early, run: calibrant monitor {model.model_id} --resume"
        )


def drift(result: Drift, segment: str | None = None) -> None:
    """Print a model's calibration status in production, and a table of its latest time windows."""
    counts = f"{result.labeled:,} labeled predictions, {result.pending:,} pending"
    if result.censored:
        counts += f", {result.censored:,} censored"
    state = result.calibration
    _say(f"Calibration: {sentences.status(state.status, state.recent)}. {result.summary}", "bold")
    _say(f"{result.model_id}: {counts}")
    if result.unmatched:
        _say(f"{result.unmatched:,} labels wait for a score. `calibrate --record` stores scores.")
    _warn([notice for notice in result.warnings if notice.detail not in result.summary])
    if len(result.classifiers) > 1:
        _table(*sentences.classifier_rows(result.classifiers))
    if result.tracking.detail:
        _say(f"Tracking: {result.tracking.detail}", "yellow")
    _say(sentences.label_delays(result.label_delays))
    if segment:
        _say(f"Segment {segment}: {sentences.segment(result, segment)}")
    elif result.segments:
        _say(sentences.segments(result))
    _say(f"Scores: {result.scores.status}. {sentences.scores(result.scores)}")
    rows = list(map(sentences.window_row, result.windows[-_WINDOWS:]))
    if rows:
        _table(
            [
                "From (UTC)",
                "Rows",
                "Predicted",
                "Observed",
                "ECE",
                "Noise up to",
                "Rate of all rows",
            ],
            rows,
        )
    _say(sentences.estimated_rate(result))
    if len(result.windows) > _WINDOWS:
        _say(f"These are the last {_WINDOWS} of {len(result.windows):,} windows; --json has all.")
    if result.pending and result.expected:
        _say(sentences.EXPECTED)
        _table(*sentences.expected_rows(result.expected[-_WINDOWS:]))


def _say(text: str, style: str = "") -> None:
    if text:
        _console.print(Text(printable(text), style), soft_wrap=True)


def _warn(warnings: list[Notice]) -> None:
    for warning in warnings:
        _say(f"Warning ({warning.code}): {worded(warning, on_the_command_line)}", "yellow")


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    _console.print(table)
