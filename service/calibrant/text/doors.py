"""A message in the words of its door: a flag on the command line, and a field's label on a page."""

import shlex
from collections.abc import Callable

from calibrant.errors import Hint, Message, Option

_LABELS = {
    "base_rate": "the base rate",
    "target_rate": "the target rate",
    "classes": "the list of classes",
    "cost_false_negative": "the cost of a miss",
    "decimal": "the decimal mark, under More options,",
    "encoding": "the encoding",
    "label_delay_seconds": "the label delay",
    "min_precision": "the precision goal",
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
_CHOICES = {"logit": "logits"}


def on_the_command_line(text: str) -> str:
    return _spelled(text, _flag, lambda hint: hint.command)


def on_a_page(text: str) -> str:
    text = _spelled(text, _label, lambda hint: hint.page)
    return text[:1].upper() + text[1:]


def _spelled(
    part: str | Option | Hint, option: Callable[[Option], str], hint: Callable[[Hint], str | None]
) -> str:
    if isinstance(part, Option):
        return option(part)
    if isinstance(part, Hint):
        own = hint(part)
        return _spelled(part.text if own is None else own, option, hint)
    if isinstance(part, Message):
        return "".join(_spelled(inner, option, hint) for inner in part.parts)
    return part


def _flag(option: Option) -> str:
    flag, value = f"--{option.name.replace('_', '-')}", option.value
    if value is None:
        return flag
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return f"{flag} {shlex.quote(text)}"


def _label(option: Option) -> str:
    label = _LABELS.get(option.name) or f"the {option.name.replace('_', ' ')}"
    if option.value is None:
        return label
    return f"{label} to {_CHOICES.get(str(option.value), option.value)}"
