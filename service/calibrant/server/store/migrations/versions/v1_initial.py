"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

_SEGMENTED = sa.text("segment IS NOT NULL")
_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _owner(*, primary_key: bool = False) -> sa.Column[int]:
    reference = sa.ForeignKey("models.key", ondelete="CASCADE")
    return sa.Column("model_key", sa.Integer, reference, primary_key=primary_key, nullable=False)


def upgrade() -> None:
    counter = op.create_table("revision", sa.Column("number", sa.BigInteger, nullable=False))
    op.bulk_insert(counter, [{"number": 0}])
    op.create_table(
        "models",
        sa.Column("key", sa.Integer, primary_key=True),
        sa.Column("model_id", sa.Text, unique=True),
        sa.Column("score_type", sa.Text, nullable=False),
        sa.Column("classes", sa.JSON, nullable=False),
        sa.Column("score_range", sa.JSON),
        sa.Column("latest_version", sa.Integer, nullable=False),
        sa.Column("active_version", sa.Integer),
        sa.Column("activation", sa.BigInteger),
        sa.Column("activated_at", sa.BigInteger),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "versions",
        _owner(primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("summary", sa.Text, nullable=False),
        sa.Column("export", sa.Text, nullable=False),
    )
    op.create_table(
        "history",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("model_id", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("version", sa.Integer),
        sa.Column("previous_version", sa.Integer),
        sa.Column("actor", sa.Text),
        sa.Column("reason", sa.Text),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Index("history_by_model", "model_id", "id"),
    )
    op.create_table(
        "monitors",
        _owner(primary_key=True),
        sa.Column("due_at", sa.BigInteger, index=True),
        sa.Column("refit_due", sa.Boolean, nullable=False, index=True),
        sa.Column("health", sa.Text),
        sa.Column("settings", sa.Text),
        sa.Column("state", sa.Text),
    )
    op.create_table(
        "observations",
        sa.Column("seq", _SERIAL, primary_key=True),
        sa.Column("model_key", sa.Integer, nullable=False),
        sa.Column("id", sa.Text),
        sa.Column("stage", sa.SmallInteger, nullable=False),
        sa.Column("predicted_at", sa.BigInteger, nullable=False),
        sa.Column("turn", sa.BigInteger, nullable=False),
        sa.Column("score", sa.Double),
        sa.Column("scores", sa.LargeBinary),
        sa.Column("label", sa.SmallInteger),
        sa.Column("segment", sa.Text),
        sa.Column("version", sa.Integer),
        sa.Index("observations_by_id", "model_key", "id", unique=True),
        sa.Index("observations_by_time", "stage", "model_key", "predicted_at", "turn"),
        sa.Index(
            "observations_by_segment",
            "segment",
            "stage",
            "model_key",
            "predicted_at",
            "turn",
            sqlite_where=_SEGMENTED,
            postgresql_where=_SEGMENTED,
        ),
    )
    op.create_table(
        "alerts",
        sa.Column("seq", _SERIAL, primary_key=True),
        _owner(),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("resolved_at", sa.BigInteger),
        sa.Column("document", sa.Text, nullable=False),
        sa.Index("alerts_by_model", "model_key", "seq"),
    )
    op.create_table(
        "outbox",
        sa.Column("id", sa.Text, primary_key=True),
        _owner(),
        sa.Column("payload", sa.Text, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("due_at", sa.BigInteger, nullable=False, index=True),
    )
    op.create_table(
        "replies",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("request", sa.Text, nullable=False),
        sa.Column("reply", sa.Text, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False, index=True),
    )
