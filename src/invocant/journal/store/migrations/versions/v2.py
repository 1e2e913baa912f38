"""Move keys' spending and cancellations to plain rows, and index journals by their subject.

Entries stay as they are, so no key is needed and every chain still verifies.
"""

from contextlib import suppress

import sqlalchemy as sa
from alembic import op

from invocant.errors import StoreError
from invocant.journal.store.payload import pack, unpack

revision = "2"
down_revision = "1"

journals = sa.table("invocant_journals", *map(sa.column, ("number", "id", "kind", "length", "meta", "subject")))


def upgrade() -> None:
    rows = op.create_table(
        "invocant_rows",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.add_column("invocant_journals", sa.Column("subject", sa.Text))
    has_subject = sa.text("subject IS NOT NULL")
    op.create_index(
        "invocant_journals_subject",
        "invocant_journals",
        ["subject", "number"],
        sqlite_where=has_subject,
        postgresql_where=has_subject,
    )
    connection = op.get_bind()
    _index_approvals(connection)
    _move_to_rows(connection, rows)


def _index_approvals(connection: sa.Connection) -> None:
    for approval in connection.execute(journals.select().where(journals.c.kind == "approval")).all():
        with suppress(StoreError, KeyError):  # it is damaged, or was killed before it had its question
            subject = unpack(approval.meta)["subject"].encode("unicode_escape").decode()
            connection.execute(journals.update().where(journals.c.number == approval.number).values(subject=subject))


def _move_to_rows(connection: sa.Connection, rows: sa.Table) -> None:
    empty = journals.select().where(journals.c.kind.in_(["spending", "cancel"]), journals.c.length == 0)
    for journal in connection.execute(empty).all():
        prefix, _, id = journal.id.partition("_")
        if prefix == journal.kind:
            data = _spending(journal.meta) if journal.kind == "spending" else pack({})
            connection.execute(rows.insert().values(kind=journal.kind, id=id, data=data))
            connection.execute(journals.delete().where(journals.c.number == journal.number))


def _spending(meta: bytes) -> bytes:
    """The usage includes the requests in flight, which stay counted in full."""
    try:
        calls, *tokens, usd = unpack(meta).get("usage", [0, 0.0])
    except StoreError:
        return meta  # still damaged, so that this key is refused and the rest of the store opens
    return pack({"spent": [calls, sum(tokens), usd]})
