"""The largest requests, refusals, and serving during a fit: python bench/pressure.py"""

import io
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx2
import numpy as np
import orjson
import psutil

from calibrant import limits
from harness import hogs
from harness.data import binary, multiclass
from harness.printing import Targets, run_parts, table
from harness.servers import Server

JSON, NPY, NPZ, MIB = "application/json", "application/x-npy", "application/x-npz", 1 << 20


def archive(save: object = np.savez, **arrays: object) -> bytes:
    save(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


def post(
    server: Server, path: str, content: object, media_type: str
) -> tuple[httpx2.Response, float]:
    started = time.perf_counter()
    response = server.http.post(
        path, content=content, headers={"Content-Type": media_type}, timeout=1_000
    )
    return response, time.perf_counter() - started


def refusals(targets: Targets) -> None:
    lying = (
        b"\x93NUMPY\x01\x00\x76\x00"
        + b"{'descr': '<f8', 'fortran_order': False, 'shape': (2000000000,)}".ljust(118)
    )
    calibrate = "/calibrate?model_id=m"
    cases = {
        "300 MiB, declared": (calibrate, bytes(300 * MIB), JSON),
        "300 MiB, chunked": (calibrate, (bytes(MIB) for _ in range(300)), JSON),
        "120,000,000 JSON values": (calibrate, b'{"scores":[' + b"0," * 120_000_000 + b"0]}", JSON),
        "A row too many, as JSON": (calibrate, b'{"scores":[' + b"0," * limits.ROWS + b"0]}", JSON),
        "A row too many, as CSV": (
            calibrate,
            b"score\n" + b"0\n" * (limits.ROWS + 200),
            "text/csv",
        ),
        "An archive that unpacks to 1 GB": (
            "/report",
            archive(np.savez_compressed, scores=np.zeros(2**27)),
            NPZ,
        ),
        "A header that claims 16 GB": (calibrate, lying, NPY),
        "A class too many": (
            "/models/wide/fit",
            archive(scores=np.zeros((2, limits.CLASSES + 1)), labels=[0, 1]),
            NPZ,
        ),
        "A row too many to store": (
            "/models/m/observations",
            archive(
                scores=np.zeros(limits.STORED_ROWS + 1), labels=np.zeros(limits.STORED_ROWS + 1)
            ),
            NPZ,
        ),
    }
    # The cap is on writable memory, as a container's is, and not on the address space.
    with Server(prefix=("prlimit", f"--data={2 << 30}")) as server:
        server.client.fit("m", *binary(100))
        for name, request in cases.items():
            response, seconds = post(server, *request)
            refused = response.status_code in (400, 413, 422) and seconds < 1
            targets.check(
                name, f"{response.status_code} in {seconds:.2f} s", "refused within 1 s", refused
            )


def peak_megabytes(process: psutil.Process) -> float:
    (line,) = (
        line
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines()
        if "VmHWM" in line
    )
    return int(line.split()[1]) / 1_024


def largest() -> None:
    scores, labels = binary(limits.ROWS)
    logits, classes = multiclass(limits.SCORES // 1_000, 1_000, scale=1.5)
    logits = logits.astype(np.float32)

    def as_json(**fields: object) -> bytes:
        return orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY)

    stored = slice(limits.STORED_ROWS)
    lines = []
    for name, request in {
        "`/calibrate`, 10,000,000 scores as JSON": (
            "/calibrate",
            as_json(model_id="m", scores=scores),
            JSON,
        ),
        "Observations, 1,000,000 rows with IDs": (
            "/models/m/observations",
            as_json(
                scores=scores[stored], labels=labels[stored], ids=np.arange(limits.STORED_ROWS)
            ),
            JSON,
        ),
        "`auto` fit, 10,000,000 rows as JSON": (
            "/models/m/fit",
            as_json(scores=scores, labels=labels),
            JSON,
        ),
        "Full report, 10,000,000 rows as JSON": (
            "/report",
            as_json(model_id="m", scores=scores, labels=labels),
            JSON,
        ),
        "`auto` fit, 50,000 rows of 1,000 classes": (
            "/models/wide/fit?score_type=logit",
            archive(scores=logits, labels=classes),
            NPZ,
        ),
    }.items():
        with Server() as server:
            server.client.fit("m", *binary(4_000))
            response, seconds = post(server, *request)
            response.raise_for_status()
            worker = psutil.Process(server.process.pid)
            peaks = peak_megabytes(worker), max(map(peak_megabytes, worker.children()))
        lines.append(
            [
                name,
                f"{len(request[1]) / MIB:.0f}",
                *(f"{peak:,.0f}" for peak in peaks),
                f"{seconds:.0f}",
            ]
        )
    table(["Request", "Body, MiB", "Worker's peak, MB", "Job's peak, MB", "Seconds"], lines)


def serving_during_fits(targets: Targets) -> None:
    def p99(server: Server) -> float:
        """One caller at a time, for five seconds."""
        times, deadline = [], time.perf_counter() + 5
        while time.perf_counter() < deadline:
            response, seconds = post(server, "/calibrate", b'{"model_id":"m","scores":[0.5]}', JSON)
            response.raise_for_status()
            times.append(seconds)
        return float(np.quantile(times, 0.99))

    scores, labels = binary(1_000_000)
    with Server() as server:
        server.client.fit("m", *binary(4_000))
        body = server.folder / "body.json"
        body.write_bytes(
            orjson.dumps({"scores": scores, "labels": labels}, option=orjson.OPT_SERIALIZE_NUMPY)
        )
        idle = p99(server)
        fit = f"curl -sf -o /dev/null --json @{body} {server.url}/models/big/fit"
        with subprocess.Popen(["sh", "-c", f"while {fit}; do :; done"]) as fits:
            busy = p99(server)
            fits.terminate()
        count = server.client.model("big").latest_version
    what = (
        f"p99 of one score during {count} fits of 1,000,000 rows, over idle "
        f"({busy * 1e3:.1f} and {idle * 1e3:.1f} ms)"
    )
    targets.at_most(what, busy / idle, 5, ".1f")


def one_greedy_caller(targets: Targets) -> None:
    """The peak memory of any process, and the longest that another model's post waits."""

    def workbook(server: Server) -> list[Callable[[], object]]:
        return [partial(post, server, "/report", hogs.workbook_with_a_note("AZ1048576"), hogs.XLSX)]

    def column_names(server: Server) -> list[Callable[[], object]]:
        hogs.post_new_column_names(server, "m", 100, 500)
        hogs.fill_hours(server, "m", 24, 50_000)
        return [partial(server.client.drift, "m")]

    def hourly_windows(server: Server) -> list[Callable[[], object]]:
        hogs.fill_hours(server, "m", 2_000, 50_000)
        return [partial(server.client.drift, "m", window="hour")] * 12

    def gzip_members(server: Server) -> list[Callable[[], object]]:
        headers = {"Content-Type": "text/csv", "Content-Encoding": "gzip"}
        content = hogs.a_gzip_member_a_line(500_000)
        return [partial(server.http.post, "/report", content=content, headers=headers)] * 6

    for name, prepare in {
        "A workbook with a note in AZ1048576": workbook,
        "`/drift` after 100 posts with new column names": column_names,
        "Twelve calls of `/drift?window=hour`": hourly_windows,
        "Six bodies with one gzip member a line": gzip_members,
    }.items():
        with Server() as server, ThreadPoolExecutor(12) as callers:
            for model_id in ("m", "other"):
                server.client.fit(model_id, *binary(4_000))
            running, waits = list(map(callers.submit, prepare(server))), []
            while not waits or not all(call.done() for call in running):
                started = time.perf_counter()
                server.client.observe("other", *binary(1_000))
                waits.append(time.perf_counter() - started)
            for call in running:
                call.result()
            worker = psutil.Process(server.process.pid)
            peak = max(map(peak_megabytes, [worker, *worker.children()]))
        targets.at_most(f"{name}: peak MB", peak, 500, ".0f")
        targets.at_most(f"{name}: another caller's longest wait, s", max(waits), 1)


if __name__ == "__main__":
    run_parts(
        __doc__,
        {
            "fits": serving_during_fits,
            "refusals": refusals,
            "greedy": one_greedy_caller,
            "largest": lambda _: largest(),
        },
    )
