"""The schema. Times are microseconds since 1970; documents are JSON text."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    false,
    text,
)

metadata = MetaData()
_SEGMENTED = text("segment IS NOT NULL")
_Serial = BigInteger().with_variant(Integer, "sqlite")  # SQLite autoincrements only INTEGER


def _owner(*, primary_key: bool = False) -> Column[int]:
    """Return the `model_key` column, whose rows are deleted with their model."""
    reference = ForeignKey("models.key", ondelete="CASCADE")
    return Column("model_key", Integer, reference, primary_key=primary_key, nullable=False)


# One row. Each event raises it and holds its lock until commit, so event IDs appear in order.
revision = Table("revision", metadata, Column("number", BigInteger, nullable=False))

models = Table(
    "models",
    metadata,
    Column("key", Integer, primary_key=True),
    Column("model_id", Text, unique=True),  # null once deleted, until its rows are swept away
    Column("score_type", Text, nullable=False),
    Column("classes", JSON, nullable=False),
    Column("score_range", JSON),
    Column("latest_version", Integer, nullable=False),
    Column("active_version", Integer),
    Column("activation", BigInteger),  # the event that made active_version active
    Column("activated_at", BigInteger),
    Column("created_at", BigInteger, nullable=False),
    Column("classifiers", JSON, nullable=False, server_default="{}"),  # by tag, the last active
    Column("score_columns", JSON),
    Column("multilabel", Boolean, nullable=False, server_default=false()),
    Column("upgraded_version", Integer),  # for the observations that format 1 stored without one
    Column("paused_until", BigInteger),  # auto_refit changes nothing before this time
    Column("held_back_version", Integer),  # until the next activation
    sqlite_autoincrement=True,  # caches rely on a key never coming back
)

versions = Table(
    "versions",
    metadata,
    _owner(primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("summary", Text, nullable=False),
    Column("export", Text, nullable=False),
    Column("classifier", Text),
    Column("diagrams", Text),  # of held-out rows; null for an import, and in database format 1
    Column("lineage", Integer, nullable=False, server_default="0"),  # equal for one classifier
    Column("last_activation", BigInteger),  # the event that last made it active
    Column("parent", Integer),  # a tracked version's fit; its export holds only what differs
)

history = Table(
    "history",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("model_id", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("version", Integer),
    Column("active_before", Integer),
    Column("classifier", Text),  # of an activation that left the default version alone
    Column("actor", Text),
    Column("reason", Text),
    Column("created_at", BigInteger, nullable=False),
    Index("history_by_model", "model_id", "id"),
)

monitors = Table(
    "monitors",
    metadata,
    _owner(primary_key=True),
    Column("due_at", BigInteger, index=True),  # when its next scheduled task should run
    Column("refit_due", Boolean, nullable=False, index=True),
    Column("summary", Text),  # its health, for lists and gauges
    Column("settings", Text),
    Column("state", Text),
    Column("memory", Text),  # its last review, which a write of a few scores need not read
)

observations = Table(
    "observations",
    metadata,
    Column("seq", _Serial, primary_key=True),
    # No foreign key: PostgreSQL would check it row by row, on every ingest.
    Column("model_key", Integer, nullable=False),
    Column("id", Text),
    Column("stage", SmallInteger, nullable=False),
    Column("predicted_at", BigInteger, nullable=False),
    Column("turn", BigInteger, nullable=False),  # the order among rows of one time
    Column("score", Double),
    Column("scores", LargeBinary),  # little-endian float64, for more than two classes
    Column("label", SmallInteger),
    Column("segment", Text),
    Column("version", Integer),  # the one that served it, or was in force when its score came
    Column("segments", Text),  # a JSON object of the named columns; the flat one is `segment`
    Column("labels", LargeBinary),  # a signed byte for each label of a multi-label model
    Column("count", BigInteger),
    Column("positives", BigInteger),
    Column("outcome_at", BigInteger),  # when the request that last gave its outcome arrived
    Column("weight", Double),
    Column("group", Text),
    Column("probability", Double),  # as it was served
    Column("probabilities", LargeBinary),
    Column("episode", BigInteger),  # the last activation when its score arrived; null until summed
    Column("share", Double),  # a soft label, in place of positives
    Column("features", Text),  # JSON
    Column("labeled_at", BigInteger),  # when its outcome became known, if that shows the delay
    Column("backfilled", Boolean),  # whether its score was stored long after it was predicted
    # Partial, or PostgreSQL would use it to read by time a model that its statistics do not know.
    Index(
        "observations_by_id",
        "model_key",
        "id",
        unique=True,
        postgresql_where=text("id IS NOT NULL"),
    ),
    # The stage comes first so that no planner mistakes this for a way to look up IDs.
    Index("observations_by_time", "stage", "model_key", "predicted_at", "turn"),
    Index(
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

sums = Table(
    "sums",
    metadata,
    Column("model_key", Integer, ForeignKey("models.key", ondelete="CASCADE"), primary_key=True),
    Column("span", SmallInteger, primary_key=True),
    Column("period", BigInteger, primary_key=True),  # hours or days since 1970
    Column("episode", BigInteger, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("segment", Text, primary_key=True),  # its identity; empty for all rows
    Column("name", Text, nullable=False),  # the segment's key, as it is shown
    Column("n", BigInteger, nullable=False),
    Column("cells", LargeBinary, nullable=False),
)

# A post that is too large for one transaction, kept until its caller has had the reply.
posts = Table(
    "posts",
    metadata,
    Column("id", Text, primary_key=True),  # derived from the rows, so that a repeat finds it
    _owner(),
    Column("updated_at", BigInteger, nullable=False),
    Column("parts", Integer, nullable=False),
    Column("staged", Integer, nullable=False),  # how many parts have reached post_parts
    Column("stored", Integer, nullable=False),  # how many have gone on to observations
    Column("progress", Text, nullable=False),
    Column("erased_until", BigInteger),  # set by any erasure since it was stored
)

post_parts = Table(
    "post_parts",
    metadata,
    Column("post_id", Text, ForeignKey("posts.id", ondelete="CASCADE"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("text", Text, nullable=False),  # so that text which cannot be stored is refused early
    Column("arrays", LargeBinary, nullable=False),
)

alerts = Table(
    "alerts",
    metadata,
    Column("seq", _Serial, primary_key=True),
    _owner(),
    Column("kind", Text, nullable=False),
    Column("resolved_at", BigInteger),
    Column("document", Text, nullable=False),
    Column("resolution", Text),
    Index("alerts_by_model", "model_key", "seq"),
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", Text, primary_key=True),
    _owner(),
    Column("payload", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due_at", BigInteger, nullable=False, index=True),
    Column("target", Text),
    Column("follows", Text),  # a message that must go first
)

replies = Table(
    "replies",
    metadata,
    Column("key", Text, primary_key=True),
    Column("request", Text, nullable=False),
    Column("reply", Text, nullable=False),
    Column("created_at", BigInteger, nullable=False, index=True),
    Column("model_id", Text, index=True),
)

leases = Table(
    "leases",
    metadata,
    Column("name", Text, primary_key=True),  # a post's ID, or an idempotency key
    Column("holder", Text, nullable=False),  # the request that does the work
    Column("held_until", BigInteger, nullable=False),
)
