"""A fraud model from fit to alert to repair, on generated payments. docs/monitoring.md follows it.

Start the service, then: python examples/fraud_monitoring.py
"""

import uuid

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

import calibrant

DAY = np.timedelta64(1, "D")
DAYS, PAYMENTS_A_DAY, NEW_SCHEME_ON = 75, 2_000, 20
rng = np.random.default_rng(0)


def payments(n: int, extra_risk: float = 0) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """An alarmist classifier's scores, and which payments are fraud: about 2%."""
    risk = rng.normal(-4.9, 1.5, n)
    return expit(risk + 2), rng.random(n) < expit(risk + extra_risk)


def main() -> None:
    model, client = f"fraud-{uuid.uuid4().hex[:6]}", calibrant.Client()

    # 1. Fit on payments that are old enough for all their chargebacks to be in.
    version = client.fit(model, *payments(30_000))
    print(f"Fitted {model}. {version.evaluation.advice}")

    # 2. Say how labels arrive. A payment's ID joins its score to its chargeback.
    client.configure_monitor(model, label_delay_seconds=30 * 86_400, missing_label=0)

    # 3. Serve, and report chargebacks. This replays the past 75 days, so each payment's chargeback
    # is sent before it: a payment over 30 days old is read as "no fraud" the moment it arrives.
    first_day = np.datetime64("now") - DAYS * DAY
    for day in range(DAYS):
        scores, is_fraud = payments(PAYMENTS_A_DAY, extra_risk=0.8 * (day >= NEW_SCHEME_ON))
        ids = np.arange(PAYMENTS_A_DAY) + day * PAYMENTS_A_DAY
        reported = is_fraud & (day + rng.integers(1, 31, PAYMENTS_A_DAY) <= DAYS)
        client.observe(model, ids=ids[reported], labels=is_fraud[reported])
        client.calibrate(
            model, scores, ids=ids, timestamps=np.full(len(ids), first_day + day * DAY)
        )

    # 4. The alert says what changed, since when and by how much.
    for alert in client.alerts(model):
        print(f"Alert ({alert.kind}): {alert.summary}")

    # 5. Refit on the mature rows since the change. It is activated only if it wins.
    repaired = client.refit(model)
    print(repaired.comparison.advice)
    report = client.report(*payments(50_000, extra_risk=0.8), model_id=model)
    print(f"Version {report.version} is {report.calibrated.status} on fresh payments.")
    client.close()


if __name__ == "__main__":
    main()
