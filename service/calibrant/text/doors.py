"""The API's messages, in the words of the forms."""

import re

_PHRASES = {
    r"switch it off with an empty weight_column: .*": "set that column to Ignore.",
    r"Choose (one|with)[^.]*_column[^.]*\.": "Mark the column above.",
    r'(fit with |are )score_type "logit" or "raw"': "set “The scores are” to logits or raw",
    r'fit with score_type "logit"': "set “The scores are” to logits",
    r'are score_type "raw"': "need “The scores are” set to raw",
    r"with multilabel\.": "choose them under More options.",
    r"For other names, give classes.*": "Say above which class is which.",
    r"a label_delay_seconds": "a label delay",
    r"give groups": "mark their column as Group",
    r"Set header to true or false": "Set Header under More options",
    r'Set decimal to "point" or "comma"': "Set the decimal mark under More options",
    r"(set|Choose one with) (encoding|sheet)": r"\1 the \2 under More options",
    r"POST /models/\S+ creates it\.": "Check the model ID, or clear it to use the scores alone.",
    r"Activate one with PUT .*": "Promote one on the model's overview.",
    r"an? (earlier|later) since": r"a start date that is \1",
}
_FIELDS = {
    "base_rate": "the base rate",
    "cost_false_negative": "the cost of a miss",
    "label_delay_seconds": "the label delay",
    "min_precision": "the precision goal",
    "min_recall": "the recall goal",
    "missing_label": "the class for a missing label",
    "model_id": "the model ID",
    "multilabel": "independent labels",
    "retention_days": "the retention",
    "score_range": "the model's score range",
    "score_type": "the kind of scores",
    "set_coverage": "the coverage goal",
    "stale_after_seconds": "the time until labels are stale",
}
_QUOTED_OR_FIELD = re.compile(rf'"(?:[^"\\]|\\.)*"|\b({"|".join(_FIELDS)}|\w+_column)\b')


def in_form_words(text: str) -> str:
    for phrase, words in _PHRASES.items():
        text = re.sub(phrase, words, text)
    text = _QUOTED_OR_FIELD.sub(_field, text)
    return text[:1].upper() + text[1:]


def _field(match: re.Match[str]) -> str:
    """What stands in quotes is the user's, and stays as it is."""
    if match[1] is None:
        return match[0]
    return _FIELDS.get(match[1]) or f"the {match[1].replace('_', ' ')}"
