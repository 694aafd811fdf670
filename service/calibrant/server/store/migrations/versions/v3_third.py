"""The third schema. No statement here touches a stored observation, so it takes moments."""

import json

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    _shut_out_older_replicas()
    op.add_column("observations", sa.Column("outcome_at", sa.BigInteger))
    _create_posts()
    _remove_ids_from_replies()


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
