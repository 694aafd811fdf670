"""/calibrate beside a plain FastAPI route, MLServer and an ASGI echo: python bench/serving.py

Each serves the same isotonic map from one worker pinned to one core, with wrk on the other.
MLServer needs an environment of its own, with mlserver and mlserver-sklearn in it.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import numpy as np
import orjson

from harness.data import Array, binary
from harness.load import PINNED, Call
from harness.printing import Targets, table
from harness.released import LAST_RELEASE, released
from harness.servers import Server, free_port, is_listening, wait_until

SIZES = (1, 1_000, 100_000)
FIT_ROWS = 100_000
# Times plain FastAPI, and times MLServer.
GOALS = {
    (1, ""): (2.5, 7),
    (1_000, ""): (3.5, 5),
    (100_000, ""): (6, 2.5),
    (100_000, " .npy"): (30, 12),
}
_FIT = """
import sys, joblib, numpy
from sklearn.isotonic import IsotonicRegression
joblib.dump(IsotonicRegression(out_of_bounds="clip").fit(*numpy.load(sys.argv[1])), sys.argv[2])
"""


def spawn(stack: ExitStack, command: list[object], port: int, **environment: str) -> str:
    process = subprocess.Popen(
        [*PINNED, *map(str, command)],
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=environment.get("HOME"),
    )
    stack.callback(process.wait)
    stack.callback(process.terminate)
    wait_until(lambda: is_listening(port), 120)
    return f"http://127.0.0.1:{port}"


def start_rival(stack: ExitStack, name: str, folder: Path) -> str:
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        f"harness.rivals:{name}",
        "--factory",
        "--port",
        port,
    ]
    command += ["--app-dir", Path(__file__).parent, "--loop", "uvloop", "--http", "httptools"]
    command += ["--no-access-log", "--lifespan", "off"]
    return spawn(stack, command, port, ISOTONIC_MODEL=str(folder / "plain.joblib")) + "/calibrate"


def start_mlserver(stack: ExitStack, environment: Path, folder: Path) -> str:
    subprocess.run(
        [environment / "bin/python", "-c", _FIT, folder / "rows.npy", folder / "model.joblib"],
        check=True,
    )
    port = free_port()
    ports = {"http_port": port, "grpc_port": free_port(), "metrics_endpoint": None}
    (folder / "settings.json").write_text(
        json.dumps({"host": "127.0.0.1", "debug": False, "parallel_workers": 0} | ports)
    )
    model = {
        "name": "m",
        "implementation": "mlserver_sklearn.SKLearnModel",
        "parameters": {"uri": "model.joblib"},
    }
    (folder / "model-settings.json").write_text(json.dumps(model))
    url = (
        spawn(stack, [environment / "bin/mlserver", "start", folder], port, HOME=str(folder))
        + "/v2/models/m"
    )

    def is_ready() -> bool:
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{url}/ready").is_success
        return False

    wait_until(is_ready, 120)
    return f"{url}/infer"


def calls_for(scores: Array, urls: dict[str, str]) -> dict[str, Call]:
    def body(model_id: str) -> list[bytes]:
        return [orjson.dumps({"model_id": model_id, "scores": scores.tolist()})]

    calls = {name: Call(urls[name], body("isotonic")) for name in ("Plain FastAPI", "ASGI echo")}
    array, key = io.BytesIO(), {"Authorization": "Bearer bench"}
    if "MLServer" in urls:
        tensor = {"name": "scores", "shape": [len(scores)], "datatype": "FP64"}
        request = [orjson.dumps({"inputs": [tensor | {"data": scores.tolist()}]})]
        calls["MLServer"] = Call(urls["MLServer"], request)
        infer = urls["ours"].replace("/calibrate", "/v2/models/isotonic/infer")
        calls["/infer"] = Call(infer, request, headers=key)
    np.save(array, scores)
    for name, method, url in (
        ("isotonic", "isotonic", urls["ours"]),
        (LAST_RELEASE, "isotonic", urls[LAST_RELEASE]),
        ("auto", "auto", urls["ours"]),
    ):
        calls[name] = Call(url, body(method), headers=key)
        if (len(scores), " .npy") in GOALS:
            address = f"{url}?model_id={method}"
            calls[f"{name} .npy"] = Call(address, [array.getvalue()], "application/x-npy", key)
    return calls


def check_answers(calls: dict[str, Call]) -> None:
    expected = calls["Plain FastAPI"].once().json()["probabilities"]
    for name, call in calls.items():
        answer = call.once()
        if name in ("MLServer", "/infer"):
            found = answer.json()["outputs"][0]["data"]
            np.testing.assert_allclose(found, expected, atol=1 / FIT_ROWS)
        elif name != "ASGI echo":
            found = (
                np.load(io.BytesIO(answer.content))
                if ".npy" in name
                else answer.json()["probabilities"]
            )
            # Ours stays 1 / (2 (n + 1)) off 0 and 1; auto is another map of the same rows.
            np.testing.assert_allclose(
                found, expected, atol=0.1 if "auto" in name else 1 / FIT_ROWS
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mlserver", type=Path, help="its virtual environment")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2)
    arguments = parser.parse_args()
    rows = binary(FIT_ROWS, scale=1.5, shift=0.3)
    runs = defaultdict(list)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        np.save(folder / "rows.npy", rows)
        subprocess.run(
            [sys.executable, "-c", _FIT, folder / "rows.npy", folder / "plain.joblib"], check=True
        )
        server = stack.enter_context(Server(prefix=PINNED, admin_keys="bench"))
        for method in ("isotonic", "auto"):
            server.client.fit(method, *rows, method=method)
        old = stack.enter_context(
            Server(prefix=(*PINNED, *released(LAST_RELEASE)), admin_keys="bench")
        )
        old.client.fit("isotonic", *rows, method="isotonic")
        urls = {"ours": f"{server.url}/calibrate", LAST_RELEASE: f"{old.url}/calibrate"}
        urls |= {
            "Plain FastAPI": start_rival(stack, "plain", folder),
            "ASGI echo": start_rival(stack, "echo", folder),
        }
        if arguments.mlserver:
            urls["MLServer"] = start_mlserver(stack, arguments.mlserver.resolve(), folder)
        for size in SIZES:
            calls = calls_for(binary(size, 1, scale=1.5, shift=0.3)[0], urls)
            check_answers(calls)
            for _ in range(arguments.rounds):
                for name, call in calls.items():
                    runs[size, name].append(
                        call.hammer(arguments.seconds, 16 if size < 100_000 else 2)
                    )

    rates = {key: np.median(results, axis=0)[0] for key, results in runs.items()}
    table(
        ["Scores", "Server", "Requests a second", "Spread", "p99, ms"],
        (
            [
                f"{size:,}",
                name,
                f"{rates[size, name]:,.0f}",
                f"{min(r)[0]:,.0f} to {max(r)[0]:,.0f}",
                f"{np.median(r, axis=0)[1]:.1f}",
            ]
            for (size, name), r in runs.items()
        ),
    )
    targets = Targets()
    for (size, form), goals in GOALS.items():
        ours = rates[size, f"isotonic{form}"]
        for rival, goal in zip(("Plain FastAPI", "MLServer"), goals, strict=True):
            if (size, rival) in rates:
                targets.at_least(
                    f"{size:,}{form}, × {rival}", ours / rates[size, rival], goal, ".1f"
                )
        targets.at_least(
            f"{size:,}{form}, `auto` over `isotonic`", rates[size, f"auto{form}"] / ours, 0.8
        )
        targets.at_least(
            f"{size:,}{form}, × {LAST_RELEASE}", ours / rates[size, LAST_RELEASE + form], 0.95
        )
        if size < 100_000 and arguments.mlserver:
            ratio = rates[size, "/infer"] / rates[size, "MLServer"]
            targets.at_least(f"{size:,} to /infer, × MLServer", ratio, 4, ".1f")
    targets.conclude()


if __name__ == "__main__":
    main()
