"""`follow` under the servers that people run it in."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import httpx2
import pytest
from celery import Celery

from harness.data import binary
from harness.servers import clean_environment, free_port, is_listening, wait_until

GUNICORN = "gunicorn hosted:wsgi --bind 127.0.0.1:{port} --workers 2 --preload"
SERVERS = {
    "uwsgi": "uwsgi --http-socket 127.0.0.1:{port} --module hosted:wsgi --master --processes 2 "
    f"--die-on-term --home {sys.prefix}",
    "gunicorn": GUNICORN,
    "gunicorn with gevent": f"{GUNICORN} --worker-class gevent",
    "uvicorn": "uvicorn hosted:asgi --port {port} --workers 2 --lifespan off",
}


@contextmanager
def running(command, server, model_id, folder):
    """Ends with SIGTERM, as a container does."""
    server.client.fit(model_id, *binary(500), method="platt")
    environment = clean_environment(url=server.url) | {"MODEL_ID": model_id, "C_FORCE_ROOT": "1"}
    paths = [str(Path(__file__).parent), environment.get("PYTHONPATH", "")]
    program, *arguments = command.split()
    with subprocess.Popen(
        [Path(sys.executable).with_name(program), *arguments],
        env=environment | {"PYTHONPATH": os.pathsep.join(paths)},
        cwd=folder,
        start_new_session=True,
    ) as process:
        try:
            yield
            process.terminate()
            process.wait(60)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("name", SERVERS)
def test_each_worker_follows_and_every_row_is_stored(name, server, model_id, tmp_path):
    port, ids, versions = free_port(), count(), {}

    def call(_):
        url = f"http://127.0.0.1:{port}/?{next(ids)}"
        worker, version = http.get(url, headers={"Connection": "close"}).text.split()
        versions[worker] = version

    def both_workers_serve(version):
        list(threads.map(call, range(8)))
        return list(versions.values()) == [version] * 2

    with (
        httpx2.Client(timeout=60, trust_env=False) as http,
        ThreadPoolExecutor(4) as threads,
        running(SERVERS[name].format(port=port), server, model_id, tmp_path),
    ):
        wait_until(lambda: is_listening(port), 60)
        wait_until(lambda: both_workers_serve("1"), 60)
        server.client.fit(model_id, *binary(500, 1), activate=True)
        wait_until(lambda: both_workers_serve("2"))
    assert server.client.drift(model_id).pending == next(ids)


def test_celery_workers_that_are_replaced_store_every_row(server, model_id, tmp_path):
    folders = dict.fromkeys(["data_folder_in", "data_folder_out"], str(tmp_path))
    options = folders | {"control_folder": str(tmp_path / "control")}

    def answers_to(names):
        for name in names:
            celery.send_task("score", [name])
        files = [tmp_path / f"answer-{name}" for name in names]
        wait_until(lambda: all(file.exists() and file.read_text() for file in files), 90)
        return [file.read_text().split()[1] for file in files]

    worker = "celery -A hosted_tasks worker --concurrency 2 --max-tasks-per-child 2"
    with (
        Celery(broker="filesystem://", broker_transport_options=options) as celery,
        running(f"{worker} --prefetch-multiplier 9", server, model_id, tmp_path),
    ):
        assert answers_to(range(4)) == ["1"] * 4
        server.client.fit(model_id, *binary(500, 1), activate=True)
        assert answers_to(range(4, 8))[-1] == "2"
    assert server.client.drift(model_id).pending == 8
