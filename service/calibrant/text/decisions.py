"""What to do with a cutoff, and the rule in Python and SQL."""

from dataclasses import dataclass
from typing import Any, Literal

from calibrant.errors import quote
from calibrant.schemas.decisions import Cutoff, Goal, Rule

Basis = Literal["calibrated", "miscalibrated", "fitted_here"]
Doubt = Literal["rows_of_the_fit", "not_the_traffic"]

_BASES: dict[Basis, str] = {
    "calibrated": "if the probabilities are calibrated",
    "miscalibrated": (
        "if the probabilities are calibrated, which on these rows they are not: refit first"
    ),
    "fitted_here": "going by a calibrator that was fitted on these rows",
}
_DOUBTS: dict[Doubt, str] = {
    "rows_of_the_fit": "they are the rows of the calibrator's fit",
    "not_the_traffic": "they are no random sample of the model's traffic",
}
_CONDITION = (
    "The rows must be a random sample of the predictions, or carry weights that say how many "
    "each stands for."
)


@dataclass(frozen=True)
class Wording:
    cutoff: float
    """The cutoff on the probabilities, not on the scores."""
    binary: bool
    applies_to: Literal["calibrated", "claimed", "raw"]
    of_one_class: bool


def advice(result: Cutoff, goal: Goal, words: Wording, basis: Basis, doubt: Doubt | None) -> str:
    """Word a recommended cutoff: what to do at it, what that promises, and on what conditions."""
    action = _action(result, goal, words)
    aim = _aim(goal, words.binary)
    if goal.cost_false_positive:
        text = f"{action}: that has the least expected cost, {_BASES[basis]}."
    elif doubt:
        text = f"{action}: {aim} on these rows, but that is no promise, because {_DOUBTS[doubt]}."
    else:
        sure = "on average" if goal.set_coverage else f"with {_percent(goal.confidence)} confidence"
        rough = (
            " With weights or groups, the bound is approximate."
            if result.bound_is_approximate
            else ""
        )
        text = f"{action}: {sure}, {aim}. {_CONDITION}{rough}"
    rule = result.rule
    if (
        rule
        and rule.applies_to == "score"
        and words.applies_to != "raw"
        and rule.cutoff != words.cutoff
    ):
        text += f" On the scores as given, that is {_side(rule)} {number(rule.cutoff)}."
    return text


def unreachable(goal: Goal, needed: int | None, *, binary: bool, grouped: bool) -> str:
    """Explain that no cutoff meets the goal on these rows, and how many rows might be enough."""
    if goal.cost_false_positive:
        return "Flag nothing: at these costs, no cutoff does better on these rows."
    source = ", from more groups of this size," if grouped else ""
    return f"These rows cannot show that {_aim(goal, binary)}. {_more_rows(needed, source)}"


def _more_rows(needed: int | None, source: str = "") -> str:
    if needed:
        return f"About {needed:,} labeled rows{source} might be enough."
    return "No cutoff reaches that on them, so set a lower goal."


def clearing(rule: Rule, goal: Goal, doubt: Doubt | None) -> str:
    """Word the lower cutoff, which clears rows as negative, and its promise about their NPV."""
    what = "scores" if rule.applies_to == "score" else "probabilities"
    action = f"Clear {what} {_side(rule)} {number(rule.cutoff)}"
    aim = f"at least {_percent(goal.min_npv or 0)} of them are negative"
    if doubt:
        return f"{action}: {aim} on these rows, but that is no promise, because {_DOUBTS[doubt]}."
    text = f"{action}: with {_percent(goal.confidence)} confidence, {aim}."
    return text if goal.min_precision else f"{text} {_CONDITION}"


def nothing_cleared(goal: Goal, needed: int | None) -> str:
    """Explain that no lower cutoff meets the NPV goal, and how many rows might be enough."""
    aim = f"{_percent(goal.min_npv or 0)} of the cleared rows are negative"
    return f"Clear nothing, since these rows cannot show that {aim}. {_more_rows(needed)}"


def escalation(share: float) -> str:
    return f"Escalate the rest to a person: that is {share:.1%} of the rows."


def routing(result: Cutoff) -> dict[str, str]:
    """Write the rule that accepts, rejects or escalates a row, in Python and in SQL."""
    rules = {"accept": result.rule, "reject": result.lower.rule if result.lower else None}
    tests = [(outcome, comparison(rule)) for outcome, rule in rules.items() if rule]
    cases = "".join(f"WHEN {test} THEN '{outcome}' " for outcome, test in tests)
    return {
        "Python": "".join(f'"{outcome}" if {test} else ' for outcome, test in tests) + '"escalate"',
        "SQL": f"CASE {cases}ELSE 'escalate' END" if cases else "'escalate'",
    }


def outcome_rows(result: Cutoff) -> tuple[list[str], list[list[str]]]:
    """Return the headings and rows of the table of accepted, rejected and escalated shares."""

    def row(outcome: str, side: Cutoff | None) -> list[str]:
        if side is None or side.rule is None or side.counts is None:
            return [outcome, "none reaches the goal", "0.0%", "–", "–"]
        right = f"{side.counts.hits:,} of {side.counts.flagged:,}"
        promise = f"{side.bound:.1%}" if side.bound else "–"
        return [outcome, comparison(side.rule), f"{side.flagged:.1%}", right, promise]

    between = ["Escalate", "all others", f"{result.escalated:.1%}", "–", "–"]
    rows = [row("Accept", result), row("Reject", result.lower), between]
    return ["Outcome", "Rule", "Share of rows", "Right", "Promised"], rows


def rule_for_parts(parts: dict[str, Cutoff]) -> dict[str, str]:
    """Write a rule with a cutoff for each segment or class, in Python and in SQL.

    In the code, `part` is a row's segment or class. A row of any other part is not flagged.
    """
    rules = {key: part.rule for key, part in parts.items() if part.rule}
    columns = {key.partition("=")[0] for key in rules if "=" in key}
    if not rules or len(columns) > 1:  # a row would be in several parts
        return {}
    tests = {key.partition("=")[2] or key: comparison(rule) for key, rule in rules.items()}
    quoted = {"'{}'".format(value.replace("'", "''")): test for value, test in tests.items()}
    python = "".join(f"    {value!r}: {test},\n" for value, test in tests.items())
    sql = "\n   OR ".join(f"(part = {value} AND {test})" for value, test in quoted.items())
    code = {"Python": f"flagged = {{\n{python}}}.get(part, False)"}
    # Some engines read a backslash as an escape, and others do not.
    return code if "\\" in sql else code | {"SQL": f"WHERE {sql}"}


def _action(result: Cutoff, goal: Goal, words: Wording) -> str:
    """Word what to do at the cutoff: flag a row, abstain, or predict a set of classes."""
    cutoff = number(words.cutoff)
    which = f"class {quote(result.flagged_class)}" if words.of_one_class else "every class"
    if goal.set_coverage:
        return f"Answer with {which} at or above {cutoff}"
    if not words.binary:
        top = f"top label is {quote(result.flagged_class)} and its" if words.of_one_class else "top"
        return f"Abstain where the {top} probability is below {cutoff}"
    if words.applies_to == "raw" and result.rule:
        return f"Flag scores {_side(result.rule)} {number(result.rule.cutoff)}"
    kind = "calibrated probabilities" if words.applies_to == "calibrated" else "probabilities"
    return f"Flag {kind} at or above {cutoff}"


def _aim(goal: Goal, binary: bool) -> str:
    """Word the goal as a clause, such as "recall is at least 90%"."""
    if goal.set_coverage:
        return f"the set holds the truth at least {_percent(goal.set_coverage)} of the time"
    if goal.min_recall:
        return f"recall is at least {_percent(goal.min_recall)}"
    what = "precision" if binary else "the top label's accuracy"
    return f"{what} is at least {_percent(goal.min_precision or 0)}"


def comparison(rule: Rule) -> str:
    """Write a rule as a comparison, such as `score >= 0.8`, valid in both Python and SQL."""
    sign = "<=" if rule.direction == "at_or_below" else ">="
    return f"{rule.applies_to} {sign} {number(rule.cutoff)}"


def number(cutoff: float) -> str:
    """Format a cutoff with all its digits, since a rounded one could flag other rows."""
    return repr(cutoff).removesuffix(".0")


def part_rows(parts: dict[str, Cutoff]) -> tuple[list[str], list[list[str]]]:
    """Return the headings and rows of the table of cutoffs by segment or class."""

    def shares(*values: float | None) -> list[str]:
        return ["–" if share is None else f"{share:.1%}" for share in values]

    rows = [
        [
            key,
            comparison(part.rule) if part.rule else _lack(part),
            *shares(part.flagged, part.precision, part.recall, part.bound),
            f"{part.counts.hits:,} of {part.counts.flagged:,}" if part.counts else "–",
            f"{part.counts.n:,}" if part.counts else "–",
        ]
        for key, part in parts.items()
    ]
    return ["Part", "Rule", "Flagged", "Precision", "Recall", "Promised", "Right", "Rows"], rows


def explorer(result: Cutoff) -> dict[str, Any]:
    """Return the points for the page's cutoff slider, which starts on the recommended cutoff."""
    side = (
        "At or below" if result.curve[0].threshold > result.curve[-1].threshold else "At or above"
    )
    curve: list[dict[str, Any]] = [
        dict(point) | {"words": f"{side} {number(point.threshold)}"} for point in result.curve
    ]
    if result.rule is None or result.flagged is None:
        return {"curve": curve, "start": len(curve) // 2}
    chosen = {name: getattr(result, name) for name in ("flagged", "precision", "recall")}
    more = [point for point in curve if point["flagged"] > result.flagged]
    fewer = [point for point in curve if point["flagged"] < result.flagged]
    words = f"Recommended, {comparison(result.rule)}"
    return {"curve": [*more, chosen | {"words": words}, *fewer], "start": len(more)}


def _lack(part: Cutoff) -> str:
    """Say why a segment or class has no cutoff."""
    return f"needs about {part.labels_needed:,} labels" if part.labels_needed else "none reaches it"


def _side(rule: Rule) -> str:
    return rule.direction.replace("_", " ")


def _percent(share: float) -> str:
    return f"{100 * share:.10g}%"
