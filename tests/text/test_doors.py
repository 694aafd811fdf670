"""Sentences are made at the edge, in each door's words, and nothing is decided by reading one."""

import pickle

import pytest

import calibrant
from calibrant.errors import InvalidInputError
from calibrant.text import conclusions
from calibrant.text.wording import on_a_page, on_the_command_line, worded
from harness import slips
from harness.data import binary


def test_an_option_is_a_keyword_a_flag_or_a_label():
    with pytest.raises(InvalidInputError) as refusal:
        calibrant.report([3.2], [1])
    detail = pickle.loads(pickle.dumps(refusal.value)).detail  # as from a job's process
    assert detail.endswith('fit with score_type "logit" or "raw".')
    assert on_the_command_line(detail).endswith("fit with --score-type logit or raw.")
    assert on_a_page(detail).endswith("set “The scores are” to logits or raw.")


def test_a_users_text_that_looks_like_an_option_stays_as_it_is():
    with pytest.raises(InvalidInputError) as refusal:
        calibrant.report([0.5], ["base_rate"])
    assert '"base_rate"' in on_a_page(refusal.value.detail)


def test_a_warning_that_came_as_plain_text_gets_its_doors_remedy():
    scores, labels = binary(500)
    notice = calibrant.report(1 - scores, labels).warnings[0]
    received = type(notice).model_validate_json(notice.model_dump_json())
    assert worded(received, on_the_command_line).endswith("give --score-type raw.")


def reports():
    scores, labels = binary(3_000, 1, scale=2)
    fitted = calibrant.fit(*binary(3_000, scale=2), method="platt")
    return [
        (calibrant.report(scores, labels), "miscalibrated"),
        (calibrant.report(*binary(3_000)), "consistent"),
        (calibrant.report(1 - scores, labels), "warning"),
        (calibrant.report(scores, labels, calibrator=fitted), "helps"),
        (calibrant.report(*binary(3_000, 2), calibrator=fitted), "hurts"),
        (calibrant.report(*binary(3_000, 2, scale=4), calibrator=fitted), "warning"),
        (calibrant.report(**slips.by_country(1)), "warning"),
    ]


@pytest.mark.parametrize("words", [None, "Check this.", "Fit again.", "Use the calibrator."])
def test_no_color_depends_on_a_sentence(words):
    for report, tone in reports():
        if words:
            warnings = [notice.model_copy(update={"detail": words}) for notice in report.warnings]
            report = report.model_copy(update={"advice": words, "warnings": warnings})
        assert conclusions.of_report(report, on_a_page).tone == tone
