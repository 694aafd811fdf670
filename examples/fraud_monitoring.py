"""A fraud model through declined payments, late labels, a retrain, an alert and a repair.

The payments are generated. docs/guides/monitoring.md follows this script. Start the service, then:
python examples/fraud_monitoring.py
"""

import uuid

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

import calibrant

DAY = np.timedelta64(1, "D")
DAYS, PAYMENTS_A_DAY, RETRAINED_ON, NEW_SCHEME_ON = 80, 2_000, 15, 25
DECLINE_ABOVE = 0.2
# Each classifier is wrong in its own way: a scale and a shift of the true logit.
CLASSIFIERS = {"october": (1.0, 2.0), "november": (1.4, 1.0)}
rng = np.random.default_rng(0)


def payments(
    n: int, classifier: str, extra_risk: float = 0
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The classifier's scores, and which payments are fraud: about 2%."""
    risk, (scale, shift) = rng.normal(-4.9, 1.5, n), CLASSIFIERS[classifier]
    return expit(scale * risk + shift), rng.random(n) < expit(risk + extra_risk)


def fit(client: calibrant.Client, model: str, classifier: str) -> None:
    """On payments that were let through, and are old enough for all their chargebacks to be in."""
    version = client.fit(model, *payments(30_000, classifier), classifier=classifier)
    print(f"Fitted {classifier} as version {version.version}. {version.evaluation.advice}")


def main() -> None:
    model, client = f"fraud-{uuid.uuid4().hex[:6]}", calibrant.Client()

    # 1. Fit, and say how labels arrive.
    fit(client, model, "october")
    client.configure_monitor(model, label_delay_seconds=30 * 86_400, missing_label=0)

    first_day = np.datetime64("now") - DAYS * DAY
    for day in range(DAYS):
        # 2. A retrained classifier keeps the model ID. Callers do not change.
        classifier = "october" if day < RETRAINED_ON else "november"
        if day == RETRAINED_ON:
            fit(client, model, classifier)

        # 3. Score, decline the riskiest, and report what is known.
        scores, is_fraud = payments(PAYMENTS_A_DAY, classifier, 0.8 * (day >= NEW_SCHEME_ON))
        declined = client.calibrate(model, scores) > DECLINE_ABOVE
        disputed = is_fraud & ~declined & (day + rng.integers(1, 31, PAYMENTS_A_DAY) <= DAYS)
        # In production the scores come first, through calibrate(ids=...). This replays the past,
        # where a payment over 30 days old is read as "no fraud" on arrival, so they come last.
        ids = np.arange(PAYMENTS_A_DAY) + day * PAYMENTS_A_DAY
        client.observe(model, ids=ids[declined], censored=declined[declined])
        client.observe(model, ids=ids[disputed], labels=is_fraud[disputed])
        client.observe(model, scores, ids=ids, timestamps=np.full(len(ids), first_day + day * DAY))

    # 4. The alert says what changed, since when and by how much.
    for alert in client.alerts(model):
        print(f"Alert ({alert.kind}): {alert.summary}")

    # 5. Refit on the new classifier's mature rows since the change. It is activated if it wins.
    print(client.refit(model).comparison.advice)
    report = client.report(*payments(50_000, "november", 0.8), model_id=model)
    print(f"Version {report.version} is {report.calibrated.status} on fresh payments.")
    client.close()


if __name__ == "__main__":
    main()
