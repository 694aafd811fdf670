"""The second schema. No statement here touches a stored observation, so it takes moments."""

import json

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("models", sa.Column("classifiers", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("models", sa.Column("score_columns", sa.JSON))
    op.add_column("models", sa.Column("upgraded_version", sa.Integer))
    op.add_column(
        "models", sa.Column("multilabel", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.add_column("observations", sa.Column("segments", sa.Text))
    op.add_column("observations", sa.Column("labels", sa.LargeBinary))
    op.add_column("observations", sa.Column("count", sa.BigInteger))
    op.add_column("observations", sa.Column("positives", sa.BigInteger))
    op.add_column("versions", sa.Column("classifier", sa.Text))
    op.add_column("versions", sa.Column("diagrams", sa.Text))
    op.add_column("versions", sa.Column("lineage", sa.Integer, nullable=False, server_default="0"))
    op.add_column("versions", sa.Column("activation", sa.BigInteger))
    op.add_column("alerts", sa.Column("resolution", sa.Text))
    op.add_column("outbox", sa.Column("target", sa.Text))
    op.add_column("outbox", sa.Column("follows", sa.Text))
    op.execute("UPDATE models SET upgraded_version = coalesce(active_version, latest_version)")
    op.execute("UPDATE monitors SET due_at = 0")
    # Under the first schema, a model ID stood for one classifier: all its versions are one lineage.
    op.execute(
        "UPDATE versions SET activation = (SELECT max(h.id) FROM history AS h"
        " JOIN models AS m ON m.model_id = h.model_id"
        " WHERE m.key = versions.model_key AND h.version = versions.version"
        " AND h.kind = 'activate')"
    )

    op.add_column("replies", sa.Column("model_id", sa.Text))
    op.create_index("ix_replies_model_id", "replies", ["model_id"])
    connection, owned = (
        op.get_bind(),
        sa.text("UPDATE replies SET model_id = :model WHERE key = :key"),
    )
    versions = sa.text("SELECT key, reply FROM replies WHERE reply LIKE '%model_id%'")
    for key, reply in connection.execute(versions).all():
        connection.execute(owned, {"key": key, "model": json.loads(reply).get("model_id")})
