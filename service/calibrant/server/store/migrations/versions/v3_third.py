"""The third schema. The service sums the stored observations afterwards, a few at a time."""

import json

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    _shut_out_older_replicas()
    op.add_column("observations", sa.Column("outcome_at", sa.BigInteger))
    op.add_column("versions", sa.Column("correction", sa.Text))
    _create_posts()
    _remove_ids_from_replies()
    _create_sums()
    _retire_the_detectors()
    _index_only_ids()


def _shut_out_older_replicas() -> None:
    """Replicas of format 2 check the schema only when they start.

    After these renames they answer 503 to every write, and to every read that could meet a document
    of format 3. They go on serving the calibrators that they hold in memory.
    """
    op.alter_column("monitors", "health", new_column_name="summary")
    op.alter_column("versions", "activation", new_column_name="last_activation")
    op.alter_column("history", "previous_version", new_column_name="active_before")


def _create_posts() -> None:
    owner = sa.ForeignKey("models.key", ondelete="CASCADE")
    op.create_table(
        "posts",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("model_key", sa.Integer, owner, nullable=False),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("held_until", sa.BigInteger, nullable=False),
        sa.Column("parts", sa.Integer, nullable=False),
        sa.Column("staged", sa.Integer, nullable=False),
        sa.Column("stored", sa.Integer, nullable=False),
        sa.Column("progress", sa.Text, nullable=False),
    )
    op.create_table(
        "post_parts",
        sa.Column(
            "post_id", sa.Text, sa.ForeignKey("posts.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("arrays", sa.LargeBinary, nullable=False),
    )


def _create_sums() -> None:
    for name, kind in (
        ("weight", sa.Double),
        ("group", sa.Text),
        ("probability", sa.Double),
        ("probabilities", sa.LargeBinary),
        ("episode", sa.BigInteger),
    ):
        op.add_column("observations", sa.Column(name, kind))
    owner = sa.ForeignKey("models.key", ondelete="CASCADE")
    op.create_table(
        "sums",
        sa.Column("model_key", sa.Integer, owner, primary_key=True),
        sa.Column("span", sa.SmallInteger, primary_key=True),
        sa.Column("period", sa.BigInteger, primary_key=True),
        sa.Column("episode", sa.BigInteger, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("segment", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("n", sa.BigInteger, nullable=False),
        sa.Column("cells", sa.LargeBinary, nullable=False),
    )


def _retire_the_detectors() -> None:
    """A stage no longer says whether a detector has read the row, and its state goes too."""
    op.execute("UPDATE observations SET stage = 3 WHERE stage = 2")
    op.execute("UPDATE observations SET stage = 1 WHERE stage = 4")
    connection = op.get_bind()
    stored = sa.text("SELECT model_key, state FROM monitors WHERE state IS NOT NULL")
    revised = sa.text("UPDATE monitors SET state = :state, due_at = 0 WHERE model_key = :key")
    for key, text in connection.execute(stored).all():
        state = json.loads(text)
        episode = state["episode"]
        judged = (episode.get("detector") or {}).get("rows", 0)
        state["episode"] = {
            "activation": episode["activation"],
            "began": episode["activation"] or 0,
        }
        state["unsummed"] = {"activation": episode["activation"], "judged": judged}
        state["work_due_at"] = 0
        connection.execute(revised, {"key": key, "state": json.dumps(state)})


def _index_only_ids() -> None:
    if op.get_bind().dialect.name == "postgresql":
        op.drop_index("observations_by_id")
        op.create_index(
            "observations_by_id",
            "observations",
            ["model_key", "id"],
            unique=True,
            postgresql_where=sa.text("id IS NOT NULL"),
        )


def _remove_ids_from_replies() -> None:
    connection = op.get_bind()
    quoting = sa.text("SELECT key, reply FROM replies WHERE reply LIKE '%conflicting_ids%'")
    revised = sa.text("UPDATE replies SET reply = :reply WHERE key = :key")
    for key, text in connection.execute(quoting).all():
        reply = json.loads(text)
        for warning in reply.get("so_far", reply).get("warnings", ()):
            if warning["code"] == "conflicting_ids":
                warning["detail"] = "An ID came with two different scores."
        connection.execute(revised, {"key": key, "reply": json.dumps(reply)})
