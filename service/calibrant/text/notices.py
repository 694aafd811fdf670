"""Warnings as a finding and a remedy. The remedy goes by the code, so each door can word it."""

from collections.abc import Callable

from calibrant.errors import Hint, Option, say
from calibrant.schemas.base import Notice

_REMEDIES = {
    "repeated_rows": say(
        "If a customer or case has several scores, ",
        Hint("give groups", command="give --group-column", page="mark their column as Group"),
        ".",
    ),
    "scores_fall_with_label": say(
        "Scores meant to fall ",
        Hint("are ", command="need ", page="need "),
        Option("score_type", "raw"),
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


def advised(code: str, finding: str) -> Notice:
    return Notice(code=code, detail=f"{finding} {_REMEDIES[code]}")


def worded(notice: Notice, door: Callable[[str], str]) -> str:
    """A stored notice is plain text, in the API's words. Its remedy is put in the door's."""
    remedy = _REMEDIES.get(notice.code)
    if remedy is None or not notice.detail.endswith(remedy):
        return notice.detail
    return notice.detail.removesuffix(remedy) + door(remedy)
