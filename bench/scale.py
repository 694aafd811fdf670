"""Many models, many classes, more workers, IDs and large jobs, over HTTP: python bench/scale.py"""

import itertools
from functools import partial

import numpy as np
import orjson
import psutil

import calibrant
from harness.data import binary, multiclass
from harness.load import PINNED, Call
from harness.printing import Targets, best_times, table
from harness.servers import Server, wait_until

MODELS = 10_000


def call(server: Server, model_ids: list[str], n: int = 1) -> Call:
    scores = binary(n)[0].tolist()
    return Call(
        f"{server.url}/calibrate",
        [orjson.dumps({"model_id": name, "scores": scores}) for name in model_ids],
    )


def medians(*calls: Call, pinned: bool = True) -> np.ndarray:
    return np.median([[c.hammer(2, 16, pinned=pinned)[0] for c in calls] for _ in range(7)], axis=0)


def in_turn_over_one(one: Server, many: Server, names: list[str]) -> float:
    ratios, busy = [], psutil.Process(many.process.pid)
    for _ in range(11):
        spread, _ = call(many, names).hammer(2, 16)
        busy.suspend()  # or it would store its score counts in the other server's time
        alone, _ = call(one, names[:1]).hammer(2, 16)
        busy.resume()
        ratios.append(spread / alone)
    return float(np.median(ratios))


def many_models(targets: Targets) -> list[list[str]]:
    export = calibrant.fit(*binary(4_000, scale=1.5), method="isotonic").export()
    names = [f"m{number}" for number in range(MODELS)]
    with Server(prefix=PINNED) as one, Server(prefix=PINNED) as many:
        one.client.import_version(names[0], export)
        for name in names:
            many.client.import_version(name, export)
        alone, among = medians(call(one, names[:1]), call(many, names[:1]))
        spread = in_turn_over_one(one, many, names)
        memory = psutil.Process(many.process.pid).memory_info().rss / 1e6
    targets.at_least("One score with 10,000 models stored, over one", among / alone, 0.9)
    return [
        ["One score, one model stored", f"{alone:,.0f} a second"],
        ["One score, 10,000 models stored", f"{among:,.0f} a second"],
        ["One score to each of the 10,000 in turn, over one model", f"{spread:.2f} times"],
        ["Memory with 10,000 models", f"{memory:.0f} MB"],
    ]


def more_workers() -> list[list[str]]:
    with Server() as one, Server(workers=2) as two:
        wait_until(lambda: two.log.read_text().count("startup complete") == 2)
        for server in (one, two):
            server.client.fit("m", *binary(4_000))
        single, double = medians(call(one, ["m"], 1_000), call(two, ["m"], 1_000), pinned=False)
    return [
        [
            "1,000 scores, two workers over one, with wrk on the same cores",
            f"{double / single:.2f} times",
        ]
    ]


def large_calls(targets: Targets) -> list[list[str]]:
    lines, fresh = [], itertools.count()
    with Server() as server:
        client = server.client
        client.fit("m", *binary(4_000))

        def with_ids(scores: np.ndarray) -> None:
            client.calibrate("m", scores, ids=list(itertools.islice(fresh, len(scores))))

        for n in (1, 1_000):
            scores = binary(n)[0]
            tracked, plain = best_times(
                partial(with_ids, scores), partial(client.calibrate, "m", scores), rounds=100
            )
            lines.append(
                [
                    f"Batch of {n:,} from the client, with IDs (without)",
                    f"{tracked * 1e3:.1f} ms ({plain * 1e3:.1f})",
                ]
            )

        small, large = binary(100_000, 1), binary(1_000_000, 2)
        for name, job in (
            ("Fit", partial(client.fit, "big")),
            ("Full report", partial(client.report, model_id="m")),
        ):
            few, many = best_times(partial(job, *small), partial(job, *large))
            lines.append([f"{name} of 100,000 and 1,000,000 rows", f"{few:.2f} s and {many:.2f} s"])
            targets.at_most(f"{name} over HTTP at ten times the rows", many / few, 13, ".1f")

        logits, labels = multiclass(10_000, 1_000, scale=1.5)
        for name, job, rounds in (
            ("`auto` fit", partial(client.fit, "wide", logits, labels, score_type="logit"), 1),
            ("Full report", partial(client.report, logits, labels, model_id="wide"), 1),
            ("`/calibrate`", partial(client.calibrate, "wide", logits), 3),
        ):
            lines.append(
                [
                    f"{name} of 10,000 rows with 1,000 classes",
                    f"{best_times(job, rounds=rounds)[0]:.2f} s",
                ]
            )
    return lines


def main() -> None:
    targets = Targets()
    table(["What", "Measured"], [*many_models(targets), *more_workers(), *large_calls(targets)])
    targets.conclude()


if __name__ == "__main__":
    main()
