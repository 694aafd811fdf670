"""The fourth schema."""

import json

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"

_BIASED_FIT = {
    "code": "biased_fit_on_counts",
    "detail": "This version was fitted on counts by a release that weighted them wrongly, so its "
    "probabilities and its evaluation may be far off. Fit it again on the same rows.",
}


def upgrade() -> None:
    _warn_of_biased_fits()


def _warn_of_biased_fits() -> None:
    """Format 3 weighed a counted prediction from one to five times, and so unevenly."""
    names = "model_key", "version", "summary", "export"
    versions, connection = sa.table("versions", *map(sa.column, names)), op.get_bind()
    for key, number in connection.execute(
        sa.select(versions.c.model_key, versions.c.version)
    ).all():
        is_this = (versions.c.model_key == key) & (versions.c.version == number)
        row = connection.execute(sa.select(versions).where(is_this)).one()
        export, summary = json.loads(row.export), json.loads(row.summary)
        reference = export["drift_reference"]
        is_uneven = 1 + 1e-6 < reference["sizes"][0] / export["n"] < 5 - 1e-6
        if is_uneven and reference.get("class_shares") and not export.get("multilabel"):
            summary["warnings"].append(_BIASED_FIT)
            connection.execute(sa.update(versions).where(is_this), {"summary": json.dumps(summary)})
