"""Real earlier releases, from the repository's history, beside the working tree."""

import subprocess
import sys
from contextlib import closing

import calibrant
from calibrant.server.store import Database
from harness.combinations import Combination
from harness.data import binary
from harness.monitored import Monitored
from harness.released import LAST_RELEASE, SECOND_RELEASE, released
from harness.servers import Server, clean_environment

FOLLOWER = """
import sys, calibrant
with calibrant.Client().follow("m") as follower:
    for line in sys.stdin:
        while follower.version != int(line):
            follower.flush()
        print(follower.apply([0.5], ids=[line.strip()])[0], follower.dropped, flush=True)
"""


def test_the_last_releases_follower_and_command_carry_on(tmp_path):
    def served(version):
        follower.stdin.write(f"{version}\n")
        follower.stdin.flush()
        return list(map(float, follower.stdout.readline().split()))

    old_python = [*released(LAST_RELEASE), sys.executable]
    with Server(prefix=released(LAST_RELEASE)) as server:
        client, environment = server.client, clean_environment(url=server.url)
        client.import_version("m", calibrant.fit(*binary(500)).export())
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([*old_python, "-c", FOLLOWER], env=environment, **pipes) as follower:
            assert served(1) == [client.calibrate("m", [0.5])[0], 0]
            server.upgrade()
            client.fit("m", *binary(500, 1, shift=1), activate=True)
            assert served(2) == [client.calibrate("m", [0.5])[0], 0]
        assert [row.version for row in client.observations("m")] == [1, 2]
        (tmp_path / "scores.csv").write_text("score\n0.5\n")
        command = [*old_python, "-m", "calibrant", "calibrate", "m", tmp_path / "scores.csv"]
        printed = subprocess.check_output(command, env=environment, text=True)
        assert str(client.calibrate("m", [0.5])[0]) in printed


def test_the_last_release_reads_every_export_that_needs_nothing_newer(tmp_path):
    for case in map(Combination.drawn, range(30)):
        fitted = calibrant.fit(**case.rows(600), **case.options, method=case.method)
        fitted.save(tmp_path / f"{case}.json")
    program = "import sys, calibrant; [calibrant.load(path) for path in sys.argv[1:]]"
    command = [*released(LAST_RELEASE), sys.executable, "-c", program, *tmp_path.iterdir()]
    subprocess.run(command, check=True)


def test_drift_waits_for_all_the_rows_of_an_older_format(database_url):
    steady, moved = binary(12_000, 1), binary(12_000, 2, shift=1)
    with Server(database_url, prefix=released(SECOND_RELEASE)) as old:
        old.client.fit("m", *binary(4_000), method="platt")
        for rows in (steady, moved):
            old.client.observe("m", *rows)
        assert old.client.drift("m").calibration.status == "drift"
    with closing(Database(database_url)) as database:
        database.migrate()
        model = Monitored(database)
        model.space = model.cache.fetch_model("m").space
        model.observe(scores=[0.5], labels=[1])
        assert model.health().calibration == "drift"
        state = model.drift().calibration
        assert (state.status, state.rows > 12_000) == ("drift", True)
        assert sum(window.n for window in model.drift().windows) == 24_001
        assert [alert for alert in model.alerts() if "drift" in alert[0]] == [
            ("calibration_drift", True)
        ]
