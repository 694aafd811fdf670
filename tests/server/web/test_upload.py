import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from scipy.special import logit, softmax

import calibrant
from harness.data import binary, multiclass
from tests.support import ROOT


@pytest.fixture
def form(page, server):
    page.goto(f"{server.url}/ui/upload")
    return page


@pytest.fixture
def choose(form, tmp_path):
    def save_and_choose(columns, **layout):
        pd.DataFrame(columns).to_csv(tmp_path / "rows.csv", index=False, **layout)
        with form.expect_response("**/ui/columns?*"), form.expect_file_chooser() as chooser:
            form.get_by_label("CSV file").click()
            chooser.value.set_files(tmp_path / "rows.csv")
        expect(form.locator("select[data-column]")).to_have_count(len(columns))

    return save_and_choose


def press(page, name):
    page.get_by_role("button", name=name).click()


def pick(page, **roles):
    for name, role in roles.items():
        page.locator(f"select[data-column={name}]").select_option(role)


def test_a_saved_file_is_reported_and_fitted_after_a_word_on_what_it_replaces(
    form, choose, server, model_id
):
    scores, labels = binary(2_000, scale=2)
    columns = {"Weight": "80 kg", "Churned": labels.astype(bool), "Risk": scores}
    choose(columns, sep=";", decimal=",", encoding="utf-16")
    pick(form, Risk="score", Churned="label", Weight="weight")
    expect(form.locator("#pairing")).to_contain_text("The file's labels are false, true")
    press(form, "Show a report")
    expect(form.get_by_role("alert")).to_contain_text('Line 2, column "Weight"')
    pick(form, Weight="")
    press(form, "Show a report")
    expect(form.locator("#result")).to_contain_text(
        re.compile('rows.csv.*"Risk".*No weights.*miscalibrated', re.S)
    )

    form.get_by_label("Model ID").fill(model_id)
    expect(form.locator("#result")).to_be_empty()
    press(form, "Show a report")
    expect(form.locator("#result")).to_contain_text("miscalibrated")  # a new ID is no obstacle
    server.client.fit(model_id, *binary(100), method="identity")
    press(form, "Fit a calibrator")
    expect(form.get_by_role("alert")).to_contain_text("replaces version 1")
    assert len(server.client.versions(model_id)) == 1
    press(form, "Replace version 1")
    expect(form.get_by_text("It helps.")).to_be_visible()


def test_a_file_that_is_chosen_again_is_read_again_and_picks_follow_names(form, choose):
    (old, labels), new = binary(500, scale=3), binary(500)[0]
    choose({"spare": 0, "p_new": new, "p_old": old, "y": labels})
    pick(form, p_new="score", y="label")
    choose({"p_new": new, "p_old": old, "y": labels})
    press(form, "Show a report")
    expect(form.locator("#result")).to_contain_text(
        f"{calibrant.report(new, labels).raw.brier:.4f}"
    )
    form.get_by_role("link", name="Models").click()
    form.go_back()
    expect(form.locator("select[data-column=p_new]")).to_have_value("score")


def test_a_file_that_is_chosen_while_the_page_loads_gets_its_pickers(page, server):
    held = []
    page.route("**/upload.js*", lambda route: held.append(route))
    page.goto(f"{server.url}/ui/upload", wait_until="commit")
    page.get_by_label("CSV file").set_input_files(ROOT / "examples" / "scores.csv")
    held[0].continue_()
    expect(page.locator("select[data-column=score]")).to_have_value("score")


def test_named_classes_are_asked_for_or_matched_and_shown(form, choose):
    scores, labels = binary(500)
    choose({"score": scores, "label": np.array(["stayed", "left"])[labels]})
    form.get_by_label("Positive class").select_option(label="left")
    press(form, "Show a report")
    expect(form.locator("#result")).to_contain_text("Positive class: left")
    expect(form.locator("#result")).to_contain_text("consistent")

    logits, labels = multiclass(500, 3)
    names = np.array(["dog", "cat", "bird"])
    choose(
        {
            **{f"logit_{name}": z for name, z in zip(names, logits.T, strict=True)},
            "label": names[labels],
        }
    )
    press(form, "Mark logit_dog to logit_bird")
    expect(form.locator("#pairing")).to_contain_text("“logit_dog” is dog")
    press(form, "Show a report")
    expect(form.get_by_role("row", name="Accuracy")).to_contain_text(
        f"{np.mean(logits.argmax(1) == labels):.4f}"
    )


def test_a_hundred_columns_take_one_action(form, choose):
    logits, labels = multiclass(300, 100)
    choose({**{f"logit_{k}": logits[:, k] for k in sorted(range(100), key=str)}, "label": labels})
    press(form, "as 100 scores")
    press(form, "Show a report")
    expected = calibrant.report(logits, labels, score_type="logit").raw.log_loss
    expect(form.get_by_role("row", name="Log loss")).to_contain_text(f"{expected:.4f}")
    expect(form.get_by_label("Showing").locator("option")).to_have_count(101)


def test_raw_scores_get_a_chart_and_messages_use_the_forms_words(form, choose, traces):
    scores, labels = binary(2_000)
    choose({"score": np.exp(3 * logit(scores)), "label": labels})
    press(form, "Show a report")
    expect(form.get_by_role("alert")).to_contain_text("set “The scores are” to logits or raw")
    form.get_by_label("The scores are").select_option("raw")
    press(form, "Show a report")
    rates = traces("Reliability")[0][-1]["y"]
    assert rates[0] < 0.1 < 0.8 < rates[-1]


def test_counts_reach_the_threshold_explorer(form, choose):
    choose({"score": [0.01, 0.2, 0.9], "shown": 10_000, "clicks": [100, 2_000, 9_500]})
    pick(form, shown="count", clicks="positives")
    form.get_by_text("Thresholds").click()
    press(form, "Find a threshold")
    expect(form.locator("#result")).to_contain_text("at or above 0.9: with 90% confidence")
    form.get_by_label("Cutoff").fill("0")
    expect(form.locator("output")).to_contain_text("100% flagged, precision 38.7%")


def test_a_fit_whose_reply_is_lost_is_retried_and_stored_once(form, choose, server, model_id):
    def lose_the_reply(route):
        form.expected_to_fail.add(route.request.url)
        route.fetch(post_data=content)
        route.abort()

    columns = dict(zip(("score", "label"), binary(200), strict=True))
    content = pd.DataFrame(columns).to_csv(index=False)
    choose(columns)
    form.route(re.compile(r"/fit\?"), lose_the_reply, times=1)
    form.get_by_label("Model ID").fill(model_id)
    press(form, "Fit a calibrator")
    expect(form.get_by_role("heading", name="Version 1 active")).to_be_visible()
    assert (len(form.expected_to_fail), len(server.client.versions(model_id))) == (1, 1)


def test_a_replacement_says_what_callers_lose_and_asks_again_if_the_model_moved_on(
    form, choose, server, model_id
):
    (scores, labels), client = binary(1_000), server.client
    client.fit(
        model_id,
        600 + 40 * logit(scores),
        labels,
        score_type="raw",
        segments={"shop": ["a", "b"] * 500},
    )
    form.reload()
    choose({"score": scores, "label": labels})
    form.get_by_label("Model ID").fill(model_id)
    expect(form.get_by_label("Method").locator("option", has_text="temperature")).to_have_count(0)
    press(form, "Fit a calibrator")
    expect(form.get_by_role("alert")).to_contain_text(
        re.compile('"shop" are lost.*scores run from 0', re.S)
    )
    client.fit(model_id, scores, labels, activate=True)
    press(form, "Replace version 1")
    expect(form.get_by_text("Version 2 is active now")).to_be_visible()
    assert client.model(model_id).latest_version == 2
    press(form, "Replace version 2")
    expect(form.locator("#replaced")).to_contain_text("Version 3 replaced version 2")


def test_the_positive_one_of_two_named_columns_can_be_chosen(form, choose, server, model_id):
    scores, labels = binary(1_000)
    choose(
        {
            "p_churned": scores,
            "p_stayed": 1 - scores,
            "label": np.array(["stayed", "churned"])[labels],
        }
    )
    pick(form, p_churned="score", p_stayed="score")
    form.get_by_label("Positive class").select_option(label="churned")
    form.get_by_label("Model ID").fill(model_id)
    press(form, "Fit a calibrator")
    expect(form.locator("#python")).to_contain_text("classes=['stayed', 'churned']")
    assert server.client.calibrate(model_id, [0.9])[0] == pytest.approx(0.9, abs=0.05)


def test_a_workbooks_sheets_are_a_list_and_a_bare_header_is_named(form, choose, tmp_path):
    choose({"score": [], "label": []})
    expect(form.locator("#pairing")).to_have_text("The file has a header, but no rows.")
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        for name, n in (("old", 50), ("new", 70)):
            rows = dict(zip(("score", "label"), binary(n), strict=True))
            pd.DataFrame(rows).to_excel(book, sheet_name=name, index=False)
    form.get_by_label("CSV file").set_input_files(tmp_path / "book.xlsx")
    form.get_by_label("Sheet").select_option("new")
    press(form, "Show a report")
    expect(form.locator("#result")).to_contain_text(
        re.compile("Report on 70 rows.*Inconclusive", re.S)
    )


def test_columns_that_end_in_a_digit_keep_the_files_order(form, choose, server, model_id):
    logits, labels = multiclass(600, 3)
    names = np.array(["G3", "G1", "G2"])
    probabilities = softmax(logits, axis=1)
    choose(
        {f"prob_{name}": probabilities[:, k] for k, name in enumerate(names)}
        | {"label": names[labels]}
    )
    pick(form, prob_G3="score", prob_G1="score", prob_G2="score")
    form.get_by_label("Model ID").fill(model_id)
    press(form, "Fit a calibrator")
    expect(form.locator("#version")).to_be_visible()
    assert server.client.model(model_id).classes == list(names)


def test_a_corrected_workbook_keeps_its_sheet_and_its_positive_class(form, tmp_path):
    def save_and_choose(rows):
        with pd.ExcelWriter(path := tmp_path / "rows.xlsx") as book:
            pd.DataFrame({"About": ["Notes", "More notes"]}).to_excel(
                book, sheet_name="Read me", index=False
            )
            for sheet, n in (("Training", 300), ("Holdout", rows)):
                scores, labels = binary(n)
                table = pd.DataFrame(
                    {"score": scores, "label": np.array(["stayed", "left"])[labels]}
                )
                table.to_excel(book, sheet_name=sheet, index=False)
        with form.expect_response("**/ui/classes?*"), form.expect_file_chooser() as chooser:
            form.get_by_label("CSV file").click()
            chooser.value.set_files(path)

    save_and_choose(200)
    with form.expect_response("**/ui/classes?*"):
        form.get_by_label("Sheet").select_option("Holdout")
    form.get_by_label("Positive class: ").select_option(label="left")
    save_and_choose(250)
    press(form, "Show a report")
    expect(form.locator("#result")).to_contain_text("250 rows")
    expect(form.get_by_label("Sheet")).to_have_value("Holdout")


def test_a_large_file_that_is_sorted_by_label_shows_both_classes(form, choose):
    scores, labels = binary(250_000, mean=-4)
    order = np.argsort(labels)
    choose({"score": scores[order], "label": np.array(["no", "yes"])[labels[order]]})
    expect(form.locator("#pairing")).to_contain_text("The file's labels are no, yes")


def test_a_judges_file_gets_a_rule_with_three_outcomes(form, choose):
    scores, labels = binary(3_000)
    choose({"score": np.log(scores), "label": labels})
    form.get_by_label("The scores are").select_option("logprob")
    form.get_by_text("Thresholds", exact=True).click()
    form.get_by_label("Goal").select_option("routing")
    form.get_by_label("Value").fill("0.8")
    press(form, "Find a threshold")
    rule = form.locator("#rule-python").inner_text().removeprefix("outcome = ")
    outcomes = [eval(rule, {"score": np.log(p)}) for p in (0.99, 0.55, 0.01)]
    assert outcomes == ["accept", "escalate", "reject"]
