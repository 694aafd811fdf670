"""Serving callers that apply a version in their own process. It all comes from memory."""

import numpy as np

from calibrant import clock
from calibrant.errors import InvalidInputError
from calibrant.maps.reference import DECILES
from calibrant.schemas.following import Active, ScoreCounts
from calibrant.server.usecases import telemetry
from calibrant.server.usecases.backend import Backend


async def active(backend: Backend, model_id: str, classifier: str | None) -> Active:
    """Describe the active version to a polling client, with the checks that scores must pass."""
    served = await backend.served(model_id, None, classifier)
    space = backend.cache.space(served)
    return Active(
        version=served.version,
        model_key=served.model_key,
        model_created_at=clock.to_datetime(served.model_created_at),
        fitted_at=served.export.created_at,
        score_range=space.score_range,
        score_columns=space.score_columns,
        later_columns=space.later_columns,
    )


async def count_scores(backend: Backend, model_id: str, sent: ScoreCounts) -> None:
    """Give a client's score counts to the monitor, if the active version has the same deciles."""
    counts = np.array(sent.tally)
    if counts[DECILES:].max() > (total := int(counts[:DECILES].sum())):
        raise InvalidInputError("tally has more scores in a tail than in all the deciles.")
    served = await backend.served(model_id, sent.version)
    current = backend.cache.peek(model_id, None)
    theirs = served.export.drift_reference
    if current and np.array_equal(current.export.drift_reference.edges, theirs.edges):
        backend.monitors.traffic.add_counts(current, counts)
    telemetry.rows("follow").inc(total)
