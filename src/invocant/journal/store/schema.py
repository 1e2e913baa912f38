"""The tables of the current format. A change here needs a migration and a new `VERSION`."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

from invocant.errors import UsageError

VERSION = 3
VERSION_TABLE = "invocant_version"
MAX_NAME = 256  # escaped, this still fits in a PostgreSQL index

metadata = MetaData()

journals = Table(
    "invocant_journals",
    metadata,
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("id", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("status", Text),
    Column("created", Double, nullable=False),
    Column("updated", Double, nullable=False),
    Column("length", BigInteger, nullable=False),
    Column("keyed", Boolean, nullable=False),
    Column("origin", LargeBinary, nullable=False),  # random: what the first entry links to
    Column("head", LargeBinary, nullable=False),
    Column("seal", LargeBinary, nullable=False),
    Column("lease", Text),
    Column("expires", Double),
    Column("meta", LargeBinary, nullable=False),
    Column("subject", Text),  # from `meta`, as `status` is
    Index("invocant_journals_id", "id", unique=True),
    Index("invocant_journals_kind", "kind", "number"),
    Index("invocant_journals_owner", "owner", "number"),
    Index("invocant_journals_status", "status", "number"),
    # The migration leaves out the rows with no subject. To say so here would import PostgreSQL's dialect for everyone.
    Index("invocant_journals_subject", "subject", "number"),
    sqlite_autoincrement=True,  # a reader must never follow a deleted journal's number into a new one
)

entries = Table(
    "invocant_entries",
    metadata,
    Column("journal", BigInteger, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("call", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("hash", LargeBinary, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Index("invocant_entries_kind", "journal", "kind", "seq"),
    Index("invocant_entries_call", "journal", "call", "seq"),
)

blobs = Table(
    "invocant_blobs",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

uses = Table(
    "invocant_blob_uses",
    metadata,
    Column("journal", BigInteger, primary_key=True),
    Column("digest", LargeBinary, primary_key=True),
    Column("seq", BigInteger, nullable=False),  # the first entry that uses it
    Index("invocant_blob_uses_digest", "digest"),
)

checkpoints = Table(
    "invocant_checkpoints",
    metadata,
    Column("journal", BigInteger, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("seq", BigInteger, nullable=False),
    Column("seal", LargeBinary, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

rows = Table(
    "invocant_rows",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

word_lists = Table(
    "invocant_words",
    metadata,
    Column("journal", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
    Column("text", Text, nullable=False),
)


def escape(name: str) -> str:
    """A name as it is stored: in ASCII, because a text column cannot hold NULs or lone surrogates."""
    if not isinstance(name, str) or len(name) > MAX_NAME:
        raise UsageError(f"An id, kind, call, owner or status is text of at most {MAX_NAME} characters: {name!r:.60}")
    return name.encode("unicode_escape").decode()


def unescape(stored: str) -> str:
    return stored.encode().decode("unicode_escape") if "\\" in stored else stored
