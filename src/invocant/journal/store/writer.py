"""Appending to a journal."""

import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, Self

import sqlalchemy as sa

from invocant.errors import StoreError, UsageError
from invocant.journal.entry import Entry
from invocant.journal.store import payload, words
from invocant.journal.store.chain import Chain, Row
from invocant.journal.store.lease import SECONDS, Lease
from invocant.journal.store.schema import MAX_NAME, blobs, checkpoints, entries, escape, journals, unescape, uses
from invocant.values.attachments import File

_APPEND = entries.insert()
_ADD_CHECKPOINT = checkpoints.insert()
_DROP_CHECKPOINT = checkpoints.delete().where(checkpoints.c.journal == sa.bindparam("number"))


class _Blob(NamedTuple):
    seq: int  # of the first entry that uses it
    value: bytes


class _Checkpoint(NamedTuple):
    seq: int  # of the entry that it follows
    head: bytes  # that entry's hash
    value: bytes


@dataclass
class _Batch:
    entries: list[dict[str, Any]] = field(default_factory=list)
    blobs: dict[bytes, _Blob] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)
    checkpoint: _Checkpoint | None = None
    texts: list[str] = field(default_factory=list)  # to find the journal by
    sync: bool = False


def summary(meta: dict[str, Any]) -> dict[str, Any]:
    """The columns that hold a journal's `meta`."""
    status = meta.get("status")
    subject = meta.get("subject")
    return {
        "meta": payload.pack_checked(meta),
        "status": None if status is None else escape(status),
        "subject": escape(subject) if isinstance(subject, str) and len(subject) <= MAX_NAME else None,
    }


class Writer:
    """The holder of a journal's lease. Thread-safe. After a failed commit it is finished: open another."""

    def __init__(self, lease: Lease, chain: Chain, journal: Row):
        self.id = lease.id
        self.seq: int = journal["length"]
        self.owner = unescape(journal["owner"])
        self._lease = lease
        self._chain = chain
        self._journal = journal
        self._head: bytes = journal["head"]
        self.meta: dict[str, Any] = payload.unpack(journal["meta"])  # the summary, which `update` changes
        self._stored = self.seq
        self._batch = _Batch(texts=[] if self.seq else words.of_summary(self.meta))
        # Counts of changes, which tell a commit if another did its work.
        self._changes = 0
        self._written = 0
        self._synced = -1
        self._buffering = threading.Lock()
        self._committing = threading.Lock()
        self._closed = False
        self._failure: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not (error and self._failure):
            self.close()

    def append(self, kind: str, call: str, data: dict[str, Any], attached: Iterable[File] = ()) -> Entry:
        """Add an entry, in memory until the next commit. `Store.content` gives back what is `attached`."""
        packed, large = payload.encode(data, {file.digest: file.data for file in attached})
        row: dict[str, Any] = {"journal": self._lease.number, "kind": escape(kind), "call": escape(call)}
        with self._buffering:
            self._change()
            row.update(seq=self.seq + 1, at=time.time(), data=packed)
            row["hash"] = self._chain.link(self._head, row)
            for digest, value in large.items():
                self._batch.blobs.setdefault(digest, _Blob(row["seq"], value))
            self.seq = row["seq"]
            self._head = row["hash"]
            self._batch.entries.append(row)
        return Entry(row["seq"], kind, call, row["at"], data)

    def update(self, /, **meta: Any) -> None:
        """Merge into the summary that listings show. It is outside the chain."""
        with self._buffering:
            self._change()
            self._batch.columns.update(summary(self.meta | meta))
            self._batch.texts += words.of_summary(meta)
            self.meta |= meta

    def index(self, text: str) -> None:
        """Let `Store.search` find the journal by these words too."""
        with self._buffering:
            self._change()
            self._batch.texts.append(text)

    def checkpoint(self, data: bytes) -> None:
        """Keep a shortcut to the state after the last entry, in place of the older one."""
        data = payload.checked(data)
        with self._buffering:
            self._change()
            self._batch.checkpoint = _Checkpoint(self.seq, self._head, data)

    def commit(self, sync: bool = False) -> None:
        """Store all that is buffered, or none of it. It then survives a kill, and with `sync` a power loss."""
        with self._buffering:
            wanted = self._changes
            self._batch.sync |= sync
        with self._committing:
            if (self._synced if sync else self._written) < wanted:
                self._flush(sync, release=False)

    def close(self, sync: bool = True) -> None:
        """Commit and release the lease."""
        with self._committing:
            if not self._closed:
                self._flush(sync, release=True)

    def _change(self) -> None:
        self._check()
        self._changes += 1

    def _check(self) -> None:
        if self._failure:
            raise StoreError(self._failure)
        if self._closed or not self._lease.held:
            raise UsageError(
                f"The writer of {self.id!r} is closed, or belongs to the process that this one forked from"
            )

    def _flush(self, sync: bool, release: bool) -> None:
        with self._buffering:
            self._check()
            batch, self._batch = self._batch, _Batch()
            changes = self._changes
            end = {"length": self.seq, "head": self._head}
            self._closed = release
        try:
            sync = (sync or batch.sync) and self._synced < changes
            batch.columns.update(end, seal=self._chain.seal({**self._journal, **end}))
            # One of these always changes the row: SQLite does not sync a transaction that changed nothing.
            if release:
                batch.columns["lease"] = None
            if changes > self._written or not release:
                batch.columns["updated"] = time.time()
            with self._lease.database.write(sync) as connection:
                self._write(connection, batch)
            self._stored = batch.columns["length"]
            self._written = changes
            self._synced = changes if sync else self._synced
        except BaseException as error:
            self._failure = str(error) if isinstance(error, StoreError) else f"A commit was cut short by {error!r}"
            self._lease.abandon()
            raise
        if release:
            self._lease.forget()

    def _write(self, connection: sa.Connection, batch: _Batch) -> None:
        database = self._lease.database
        number = self._lease.number
        fence = {"journal": number, "token": self._lease.token, "stored": self._stored}
        if not connection.execute(_advance(database.clock), batch.columns | fence).rowcount:
            raise StoreError(f"This writer lost its lease on {self.id!r}; its last changes were not stored")
        if batch.entries:
            connection.execute(_APPEND, batch.entries)
        if batch.blobs:
            database.lock(connection, exclusive=False)  # a delete must not drop a blob that this relies on
        for digest, (seq, value) in sorted(batch.blobs.items()):  # in one order, or two writers could deadlock
            connection.execute(database.insert_new(uses), {"journal": number, "digest": digest, "seq": seq})
            if not connection.scalar(sa.select(sa.exists().where(blobs.c.digest == digest))):
                for part in payload.parts(value):
                    connection.execute(database.insert_new(blobs), {"digest": digest, **part})
        if batch.texts:
            words.add(connection, self._journal["number"], self.id, batch.texts)
        if batch.checkpoint:
            seq, head, value = batch.checkpoint
            common = {"journal": number, "seq": seq, "seal": self._chain.checkpoint(head, seq, value)}
            connection.execute(_DROP_CHECKPOINT, {"number": number})
            for part in payload.parts(value):
                connection.execute(_ADD_CHECKPOINT, common | part)


@cache
def _advance(clock: sa.ColumnElement[float]) -> sa.Update:
    # The length is part of the fence, since a database that crashed may have lost commits that were not synced.
    return (
        journals.update()
        .where(journals.c.number == sa.bindparam("journal"), journals.c.lease == sa.bindparam("token"))
        .where(journals.c.length == sa.bindparam("stored"))
        .values(expires=clock + SECONDS)
    )
