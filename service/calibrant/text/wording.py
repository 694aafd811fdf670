"""Formatting a message for the command or the dashboard, which name options differently."""

import shlex
from collections.abc import Callable

from calibrant.errors import Hint, Message, Option, say
from calibrant.schemas.base import Notice

_LABELS = {
    "base_rate": "the base rate",
    "target_rate": "the target rate",
    "classes": "the list of classes",
    "cost_false_negative": "the cost of a miss",
    "decimal": "the decimal mark, under More options,",
    "encoding": "the encoding",
    "label_delay_seconds": "the label delay",
    "min_precision": "the precision goal",
    "min_npv": "the goal for cleared rows",
    "min_recall": "the recall goal",
    "missing_label": "the class for a missing label",
    "model_id": "the model ID",
    "multilabel": "independent labels",
    "per": "“Also for each”",
    "retention_days": "the retention",
    "score_range": "the model's score range",
    "score_type": "“The scores are”",
    "set_coverage": "the coverage goal",
    "since": "start date",
    "until": "the last date",
    "stale_after_seconds": "the time until labels are stale",
}
_CHOICES = {"logit": "logits", "logprob": "log-probabilities", "raw": "raw scores"}
_REMEDIES = {
    "repeated_rows": say(
        "If a customer or case has several scores, ",
        Hint("give groups", command="give --group-column", page="mark their column as Group"),
        ".",
    ),
    "scores_fall_with_label": say(
        "If a lower score does mean a higher chance, fit under a new model ID, and ",
        Hint("give ", page="set "),
        Option("score_type", "raw"),
        ".",
    ),
    "logprobs_as_logits": say(
        "If they are log-probabilities, ",
        Hint("give ", page="set "),
        Option("score_type", "logprob"),
        ".",
    ),
    "labels_selective": say(
        "If one class is reported sooner, set ",
        Option("label_delay_seconds"),
        "; if negatives are never reported, set ",
        Option("missing_label"),
        " too.",
    ),
    "weights_missing": say(
        "With each observation, ",
        Hint("send its weights", command="give --weight-column", page="send its weight"),
        ".",
    ),
    "labels_unmatched": "Check that both spell their IDs the same way.",
    "still_miscalibrated": say("Refit with a later ", Option("since"), ", or with auto."),
}


def on_the_command_line(text: str) -> str:
    """Format a message for the command line, where options are named as flags."""
    return _spelled(text, _flag, lambda hint: hint.command)


def on_a_page(text: str) -> str:
    """Format a message for the dashboard, where options are named by their fields' labels."""
    text = _spelled(text, _label, lambda hint: hint.page)
    return text[:1].upper() + text[1:]


def _spelled(
    part: str | Option | Hint, option: Callable[[Option], str], hint: Callable[[Hint], str | None]
) -> str:
    """Join a message's parts into text, formatting options and hints with the given functions."""
    if isinstance(part, Option):
        return option(part)
    if isinstance(part, Hint):
        replacement = hint(part)
        return _spelled(part.text if replacement is None else replacement, option, hint)
    if isinstance(part, Message):
        return "".join(_spelled(inner, option, hint) for inner in part.parts)
    return part


def _flag(option: Option) -> str:
    """Format an option as a command-line flag, with its value if it has one."""
    flag = f"--{option.name.replace('_', '-')}"
    value = option.value
    if value is None:
        return flag
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return f"{flag} {shlex.quote(text)}"


def _label(option: Option) -> str:
    """Format an option as the dashboard names its field, with its value if it has one."""
    label = _LABELS.get(option.name) or f"the {option.name.replace('_', ' ')}"
    if option.value is None:
        return label
    return f"{label} to {_CHOICES.get(str(option.value), option.value)}"


def advised(code: str, finding: str) -> Notice:
    """Build a warning from a finding and the standard remedy for its code."""
    return Notice(code=code, detail=f"{finding} {_REMEDIES[code]}")


def worded(notice: Notice, spell: Callable[[str], str]) -> str:
    """Return a warning's text, with the options in its remedy renamed by ``spell``.

    A stored warning names options as the API does.
    """
    remedy = _REMEDIES.get(notice.code)
    if remedy is None or not notice.detail.endswith(remedy):
        return notice.detail
    return notice.detail.removesuffix(remedy) + spell(remedy)
