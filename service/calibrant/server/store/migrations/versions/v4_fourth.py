"""The fourth schema."""

import json
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"

_BIASED_FIT = {
    "code": "biased_fit_on_counts",
    "detail": "This version was fitted on counts by a release that weighted them wrongly, so its "
    "probabilities and its evaluation may be far off. Fit it again on the same rows.",
}
_COLUMNS = "model_key", "version", "summary", "export", "correction", "parent"
_VERSIONS = sa.table("versions", *map(sa.column, _COLUMNS))


def upgrade() -> None:
    op.add_column("models", sa.Column("paused_until", sa.BigInteger))
    op.add_column("models", sa.Column("held_back_version", sa.Integer))
    op.add_column("posts", sa.Column("erased_until", sa.BigInteger))
    op.add_column("versions", sa.Column("parent", sa.Integer))
    _warn_of_biased_fits()
    _link_tracked_versions()
    op.drop_column("versions", "correction")
    op.add_column("history", sa.Column("classifier", sa.Text))
    op.add_column("monitors", sa.Column("memory", sa.Text))
    op.add_column("observations", sa.Column("share", sa.Double))
    op.add_column("observations", sa.Column("features", sa.Text))
    op.add_column("observations", sa.Column("labeled_at", sa.BigInteger))
    op.add_column("observations", sa.Column("backfilled", sa.Boolean))
    _split_monitor_states()
    _create_leases()
    # Nothing says whether their rows were erased. A repeat with IDs is recognized without them.
    op.execute("UPDATE posts SET erased_until = -4611686018427387904 WHERE stored > 0")


def _versions() -> Iterator[tuple[sa.Row[Any], sa.Update]]:
    """Each one in order, with a statement that changes it. They may be large."""
    connection, key = op.get_bind(), (_VERSIONS.c.model_key, _VERSIONS.c.version)
    for model_key, number in connection.execute(sa.select(*key).order_by(*key)).all():
        is_this = (key[0] == model_key) & (key[1] == number)
        row = connection.execute(sa.select(_VERSIONS).where(is_this)).one()
        yield row, sa.update(_VERSIONS).where(is_this)


def _warn_of_biased_fits() -> None:
    """Format 3 weighed a counted prediction from one to five times, and so unevenly."""
    for row, change in _versions():
        export, summary = json.loads(row.export), json.loads(row.summary)
        reference = export["drift_reference"]
        is_uneven = 1 + 1e-6 < reference["sizes"][0] / export["n"] < 5 - 1e-6
        if is_uneven and reference.get("class_shares") and not export.get("multilabel"):
            summary["warnings"].append(_BIASED_FIT)
            op.get_bind().execute(change, {"summary": json.dumps(summary)})


def _link_tracked_versions() -> None:
    """Each held a copy of its fit, without the evaluation that the activation check needs."""
    fits: dict[tuple[int, str, str], int] = {}
    for row, change in _versions():
        export, summary = json.loads(row.export), json.loads(row.summary)
        fit = row.model_key, export["data_sha256"], json.dumps(export["map"], sort_keys=True)
        if row.correction is None:
            fits[fit] = row.version
            continue
        # If no fit is found, the version stays whole, and is listed like an import.
        if parent := fits.get(fit):
            is_parent = (_VERSIONS.c.model_key == row.model_key) & (_VERSIONS.c.version == parent)
            stored = op.get_bind().execute(sa.select(_VERSIONS.c.export).where(is_parent))
            inherited = json.loads(stored.scalar_one())
            changed = {
                name: value
                for name, value in export.items()
                if name == "correction"
                or (name not in ("evaluation", "warnings") and inherited.get(name) != value)
            }
            summary = json.dumps(summary | {"tracked_from": parent})
            op.get_bind().execute(
                change, {"export": json.dumps(changed), "summary": summary, "parent": parent}
            )


def _split_monitor_states() -> None:
    """A state had an episode, which began afresh with each activation and was the active tag's."""
    connection = op.get_bind()
    stored = sa.text(
        "SELECT m.model_key, m.state, v.classifier, o.active_version, o.activated_at"
        " FROM monitors m"
        " JOIN models o ON o.key = m.model_key LEFT JOIN versions v"
        " ON v.model_key = o.key AND v.version = o.active_version WHERE m.state IS NOT NULL"
    )
    paused = sa.text("UPDATE models SET paused_until = :until WHERE key = :key")
    revised = sa.text(
        "UPDATE monitors SET state = :state, memory = :memory, due_at = 0 WHERE model_key = :key"
    )
    for key, text, tag, version, activated_at in connection.execute(stored).all():
        state = json.loads(text)
        episode = state.pop("episode")
        if until := episode.get("paused_until"):
            connection.execute(paused, {"key": key, "until": until})
        began = episode.get("began", 0)
        watch = {
            "judged_from": began,
            "version": version or 0,
            "activation": began,
            "activated_at": activated_at or 0,
            "alarmed_at": 0 if "calibration_drift" in state.get("open_alerts", ()) else None,
            "next_refit_rows": episode.get("next_refit_rows", 0),
        }
        review = episode.get("review", {})
        memory = {
            "review": {
                "scores": {"recent": review.get("scores", []), "days": review.get("score_days", [])}
            },
            "watches": {tag or "": watch},
            "together": watch | {"alarmed_at": None},
            "default_tag": tag or "",
            "alarmed_tag": tag,
            "earliest": began,
            "scores_from": began,
            "traffic": {
                "recent": episode.get("traffic", []),
                "days": episode.get("traffic_days", []),
            },
        }
        state |= {"activation": episode["activation"], "changes": 1_000}
        connection.execute(
            revised, {"key": key, "state": json.dumps(state), "memory": json.dumps(memory)}
        )


def _create_leases() -> None:
    op.create_table(
        "leases",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("held_until", sa.BigInteger, nullable=False),
    )
    op.drop_column("posts", "holder")
    op.alter_column("posts", "held_until", new_column_name="updated_at")
