"""A program written against release d3545aa, for what it added. It must run on every later release.

It changes only by the upgrade steps in CHANGELOG.md. It needs a running service at CALIBRANT_URL,
and an empty working folder.
"""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import calibrant
from calibrant import results

SCORES, LABELS = [0.2] * 200 + [0.9] * 200, [0, 0, 0, 0, 1] * 40 + [1, 1, 1, 0] * 50
DAYS = ["2026-01-05", "2026-02-05"] * 200


def assert_answers(probabilities):
    np.testing.assert_allclose(probabilities, [0.2, 0.75], atol=1e-9)


def library():
    fitted = calibrant.fit(
        [*SCORES, np.nan],
        [*LABELS, 1],
        method="isotonic",
        skip_missing=True,
        timestamps=[*DAYS, DAYS[0]],
    )
    assert (fitted.skipped, fitted.export()["format_version"]) == (1, 3)
    figures = calibrant.report(SCORES, LABELS).raw
    assert (figures.status, figures.slope < 1) == ("miscalibrated", True)
    replayed = calibrant.backtest(SCORES, LABELS, timestamps=DAYS, fit_until="2026-02-01")
    assert replayed.log_loss.auto_refit > 0


def client():
    with calibrant.Client() as service:
        service.fit("c", SCORES, LABELS, method="isotonic")
        held = service.fit("c", SCORES, [0] * 390 + [1] * 10)
        assert isinstance(held.held_back, results.HeldBack)
        assert (held.active, held.held_back.reason) == (False, "rate_changed")
        assert service.import_version("c", service.export("c")).version == 1

        with service.follow("c", buffer=1_000) as follower:
            assert_answers(follower.apply([0.2, 0.9], ids=["x", "y"], groups=["g", "g"]))
            follower.flush(timeout=30)
            assert (follower.version, follower.dropped) == (1, 0)
        service.observe("c", ids=["x"], labels=[0], weights=[2], version=1)
        settings = service.configure_monitor("c", false_alarms_per_year=0.1, auto_refit=True)
        assert service.configure_monitor("c", **dict(settings)) == settings
        drift = service.drift("c")
        assert (drift.labeled, drift.pending, drift.warnings) == (1, 1, [])


async def awaited():
    async with calibrant.AsyncClient() as service, service.follow("c") as follower:
        assert_answers(follower.apply([0.2, 0.9]))
        await follower.flush()


def commands():
    def run(line):
        command = [sys.executable, "-m", "calibrant", *line.split()]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, (line, done.stderr)
        return json.loads(done.stdout) if "--json" in line else done.stdout

    Path("scores.csv").write_text("score\n0.2\n0.9\n")
    run("export c --output c.json")
    assert run("import copy c.json --json")["active"]
    assert run("monitor copy --label-delay-seconds 60 --auto-refit --json")["auto_refit"]
    assert_answers(run("calibrate copy scores.csv --json")["probabilities"])


if __name__ == "__main__":
    library()
    client()
    asyncio.run(awaited())
    commands()
    print("All of it works.")
