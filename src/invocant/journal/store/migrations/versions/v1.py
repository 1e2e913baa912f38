"""Create the tables."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "invocant_journals",
        Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("id", Text, nullable=False),
        Column("kind", Text, nullable=False),
        Column("owner", Text, nullable=False),
        Column("status", Text),
        Column("created", Double, nullable=False),
        Column("updated", Double, nullable=False),
        Column("length", BigInteger, nullable=False),
        Column("keyed", Boolean, nullable=False),
        Column("origin", LargeBinary, nullable=False),
        Column("head", LargeBinary, nullable=False),
        Column("seal", LargeBinary, nullable=False),
        Column("lease", Text),
        Column("expires", Double),
        Column("meta", LargeBinary, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("invocant_journals_id", "invocant_journals", ["id"], unique=True)
    for name in ("kind", "owner", "status"):
        op.create_index(f"invocant_journals_{name}", "invocant_journals", [name, "number"])
    op.create_table(
        "invocant_entries",
        Column("journal", BigInteger, primary_key=True),
        Column("seq", BigInteger, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("call", Text, nullable=False),
        Column("at", Double, nullable=False),
        Column("hash", LargeBinary, nullable=False),
        Column("data", LargeBinary, nullable=False),
    )
    for name in ("kind", "call"):
        op.create_index(f"invocant_entries_{name}", "invocant_entries", ["journal", name, "seq"])
    op.create_table(
        "invocant_blobs",
        Column("digest", LargeBinary, primary_key=True),
        Column("part", Integer, primary_key=True),
        Column("data", LargeBinary, nullable=False),
    )
    op.create_table(
        "invocant_blob_uses",
        Column("journal", BigInteger, primary_key=True),
        Column("digest", LargeBinary, primary_key=True),
        Column("seq", BigInteger, nullable=False),
    )
    op.create_index("invocant_blob_uses_digest", "invocant_blob_uses", ["digest"])
    op.create_table(
        "invocant_checkpoints",
        Column("journal", BigInteger, primary_key=True),
        Column("part", Integer, primary_key=True),
        Column("seq", BigInteger, nullable=False),
        Column("seal", LargeBinary, nullable=False),
        Column("data", LargeBinary, nullable=False),
    )
