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
    """Format 3 counted a prediction up to five times, so such a fit's weights sum to over n."""
    names = "model_key", "version", "summary", "export"
    versions, connection = sa.table("versions", *map(sa.column, names)), op.get_bind()
    for key, number in connection.execute(
        sa.select(versions.c.model_key, versions.c.version)
    ).all():
        is_this = (versions.c.model_key == key) & (versions.c.version == number)
        row = connection.execute(sa.select(versions).where(is_this)).one()
        export, summary = json.loads(row.export), json.loads(row.summary)
        reference = export["drift_reference"]
        is_overweight = reference["sizes"][0] > export["n"] * (1 + 1e-9) + 0.5
        if is_overweight and reference.get("class_shares") and not export.get("multilabel"):
            summary["warnings"].insert(0, _BIASED_FIT)
            connection.execute(sa.update(versions).where(is_this), {"summary": json.dumps(summary)})
