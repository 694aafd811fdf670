import json

import calibrant
from harness.data import binary


def test_an_import_can_be_run_again(command, server, model_id, tmp_path):
    calibrant.fit(*binary(500)).save(tmp_path / "m.json")
    for _ in range(2):
        assert "version 1" in command("import", model_id, "m.json").stdout
    (tmp_path / "bad.json").write_text("score,label")
    assert "not JSON" in command("import", model_id, "bad.json", expect=2).stderr
    assert server.client.model(model_id).latest_version == 1


def test_monitor_changes_only_what_is_given(command, server, model_id):
    server.client.fit(model_id, *binary(500), method="platt")
    server.client.observe(model_id, [0.5], [1], timestamps=["2020-01-01"])

    def settings(*flags):
        return json.loads(command("monitor", model_id, "--json", *flags).stdout)

    before = settings()
    changed = settings("--label-delay-seconds", 60, "--missing-label", 0, "--auto-refit")
    assert changed == before | {"label_delay_seconds": 60, "missing_label": 0, "auto_refit": True}
    assert "would erase 1" in command("monitor", model_id, "--retention-days", 9, expect=3).stderr
    assert settings("--retention-days", 9, "--confirm-erase")["retention_days"] == 9
    assert settings("--retention-days", "", "--missing-label", "", "--no-auto-refit") == before | {
        "label_delay_seconds": 60
    }
    assert "label_delay_seconds" in command("monitor", model_id).stdout
