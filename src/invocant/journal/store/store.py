"""A store keeps journals: append-only, hash-chained lists of entries. See docs/store.md."""

import builtins
import hashlib
import heapq
import io
import os
import time
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import count, islice
from typing import Any

import sqlalchemy as sa

from invocant.errors import StoreError, UsageError
from invocant.journal.entry import Entry
from invocant.journal.info import Info, Verdict
from invocant.journal.store import payload, words
from invocant.journal.store.chain import Chain, Row
from invocant.journal.store.database import Database, connect
from invocant.journal.store.lease import SECONDS, Busy, Lease, live
from invocant.journal.store.rows import Rows, Shape
from invocant.journal.store.schema import blobs, checkpoints, entries, escape, journals, unescape, uses, word_lists
from invocant.journal.store.writer import Writer, summary
from invocant.stop import Stop

PAGE = 500

_before = entries.alias()
_previous = sa.select(_before.c.hash).where(_before.c.journal == entries.c.journal, _before.c.seq == entries.c.seq - 1)
_ROWS = sa.select(entries, _previous.scalar_subquery().label("previous"))

# Building a statement costs several times more than running it, so those of every message are built once.
_NAMED = journals.c.id == sa.bindparam("name")
_AMEND = journals.update().where(_NAMED)
_PART = sa.select(blobs).where(blobs.c.digest == sa.bindparam("digest"), blobs.c.part == sa.bindparam("number"))
_CHECKPOINT = (
    sa.select(checkpoints, sa.func.coalesce(entries.c.hash, journals.c.origin).label("head"))
    .join_from(journals, checkpoints, checkpoints.c.journal == journals.c.number)
    .outerjoin(entries, (entries.c.journal == checkpoints.c.journal) & (entries.c.seq == checkpoints.c.seq))
    .where(_NAMED)
)


@cache
def _by_name(clock: sa.ColumnElement[float], lock: bool) -> Any:
    query = sa.select(journals, clock.label("now")).where(_NAMED)
    return query.with_for_update() if lock else query


@cache
def _take(clock: sa.ColumnElement[float]) -> sa.Update:
    return journals.update().where(_NAMED).values(expires=clock + SECONDS)


@cache
def _create(insert: sa.Insert, clock: sa.ColumnElement[float]) -> Any:
    return insert.values(expires=clock + SECONDS).returning(journals.c.number)


@lru_cache(maxsize=64)
def _page(where: sa.ColumnElement[bool], reverse: bool, size: int) -> Any:
    seq = entries.c.seq
    within = entries.c.journal == sa.bindparam("number"), seq > sa.bindparam("after"), seq <= sa.bindparam("upto")
    return _ROWS.where(*within, where).order_by(seq.desc() if reverse else seq).limit(size)


def default_location() -> str:
    import platformdirs

    return os.environ.get("INVOCANT_STORE") or str(platformdirs.user_data_path("invocant") / "store.db")


class Store:
    def __init__(self, database: Database, chain: Chain):
        self.location = database.name  # safe to show
        self._database = database
        self._chain = chain
        self._journals = sa.select(journals, database.clock.label("now"))

    @classmethod
    def open(
        cls,
        location: "str | os.PathLike[str] | Store | None" = None,
        *,
        key: str | bytes | None = None,
        create: bool = True,
    ) -> "Store":
        """Open a SQLite file or a PostgreSQL URL. Connections are shared within the process."""
        if key is not None and not key:
            raise UsageError("The store's key is empty")
        key = key or (None if isinstance(location, Store) else os.environ.get("INVOCANT_STORE_KEY"))
        chain = Chain(os.fsencode(key) if key else None)
        if isinstance(location, Store):
            return cls(location._database, chain) if key else location
        return cls(connect(default_location() if location is None else os.fspath(location), create), chain)

    def writer(
        self,
        id: str,
        kind: str,
        *,
        meta: dict[str, Any] | None = None,
        owner: str = "",
        wait: float = 0,
        stop: Stop | None = None,
    ) -> Writer:
        """Take a journal's lease within `wait` seconds, or raise `Busy`. `meta` and `owner` apply to a new one."""
        database = self._database
        lease = Lease(database, id)
        origin = os.urandom(32)
        new = self._new(id, kind=escape(kind), owner=escape(owner), origin=origin, head=origin, length=0)
        new |= summary(meta or {})

        def attempt() -> Row | None:
            with database.write(sync=False) as connection:
                journal = self._locked(connection, id)
                if journal is None:
                    insert = _create(database.insert_new(journals), database.clock)
                    if number := connection.scalar(insert, new | {"lease": lease.token}):
                        return new | {"number": number}
                    return None  # another process has just created it
                if journal["kind"] != new["kind"]:
                    raise UsageError(f"{id!r} is already the id of a {unescape(journal['kind'])}, not of a {kind}")
                if problem := self._chain.problem(journal):
                    raise StoreError(f"Cannot add to {id!r}: {problem}")
                if live(database, journal):
                    return None
                payload.unpack(journal["meta"])  # if it is damaged, fail before the lease is taken
                connection.execute(_take(database.clock), {"name": new["id"], "lease": lease.token})
                return journal

        return Writer(lease, self._chain, lease.take(attempt, wait, stop or Stop()))

    def entries(
        self,
        id: str,
        *,
        after: int = 0,
        upto: int | None = None,
        kinds: Iterable[str] | None = None,
        call: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
        check: bool = True,
        only: Collection[int] | None = None,
        skip: Container[str] = (),
    ) -> Iterator[Entry]:
        """Committed entries with `after < seq <= upto`, as of the first read. Nothing is locked between pages.

        Each is checked against its link, unless the journal and the store differ in having a key.
        `only` picks entries by seq. Large values under the fields in `skip` are not loaded, and read as None.
        """
        if not (journal := self._journal(id)):
            return
        check = check and journal["keyed"] == self._chain.keyed
        if check and (problem := self._chain.problem(journal)):
            raise StoreError(f"Cannot read {id!r}: {problem}")
        upto = journal["length"] if upto is None else min(upto, journal["length"])
        size = PAGE if limit is None else min(limit, PAGE)
        due = len(range(max(after, 0), upto)[:limit]) if kinds is None and call is None and only is None else 0
        filters = [where if only is None else where & entries.c.seq.in_(only) for where in _filters(kinds, call)]
        streams = [self._rows(journal, where, after, upto, reverse, size) for where in filters]
        for row in islice(heapq.merge(*streams, key=lambda row: row["seq"], reverse=reverse), limit):
            if check and self._chain.link(row["previous"] or journal["origin"], row) != row["hash"]:
                raise StoreError(f"The record of {id!r} is damaged at or just before entry {row['seq']}")
            if check and row["seq"] == journal["length"] and row["hash"] != journal["head"]:
                raise StoreError(f"The record of {id!r} is damaged: its entries are not the ones that were sealed")
            due -= 1
            data = payload.decode(row["data"], self._blob, skip)
            yield Entry(row["seq"], unescape(row["kind"]), unescape(row["call"]), row["at"], data)
        if check and due > 0:
            raise StoreError(f"The record of {id!r} is damaged or has just been deleted: entries are missing")

    def outline(self, id: str, kinds: Iterable[str], after: int, upto: int) -> builtins.list[tuple[int, str, str]]:
        """The seq, kind and call of entries with `after < seq <= upto`. Quick, since no data is read or checked."""
        number = sa.select(journals.c.number).where(journals.c.id == escape(id)).scalar_subquery()
        seq = entries.c.seq
        query = sa.select(seq, entries.c.call).where(entries.c.journal == number, seq > after, seq <= upto)
        with self._database.read() as connection:
            found = {kind: connection.execute(query.where(entries.c.kind == escape(kind))).all() for kind in kinds}
        return sorted((at, kind, unescape(call)) for kind, rows in found.items() for at, call in rows)

    def count(self, id: str, kinds: Iterable[str] | None = None) -> int:
        if not (journal := self._journal(id)):
            return 0
        if kinds is None:
            return int(journal["length"])
        query = sa.select(sa.func.count().label("n")).where(entries.c.journal == journal["number"])
        return sum(self._all(query.where(where))[0]["n"] for where in _filters(kinds, None))

    def checkpoint(self, id: str) -> tuple[int, bytes] | None:
        """The latest checkpoint and the seq that it follows; None if there is none or it fails its check."""
        if rows := self._all(_CHECKPOINT, name=escape(id)):
            first = rows[0]
            data = _join(rows)
            if self._chain.checkpoint(first["head"], first["seq"], data) == first["seal"]:
                return first["seq"], data
        return None

    def holds(self, id: str, digest: bytes) -> bool:
        """Whether this journal has a file or a large value with this SHA-256."""
        used = sa.select(uses.c.seq).join(journals, journals.c.number == uses.c.journal)
        return bool(self._all(used.where(_NAMED, uses.c.digest == digest), name=escape(id)))

    def content(self, id: str, digest: bytes) -> bytes | None:
        """A file's content, checked. None unless this journal holds it."""
        return self._blob(digest) if self.holds(id, digest) else None

    def content_part(self, id: str, digest: bytes, number: int) -> bytes | None:
        """The same a part at a time, from 0, and unchecked. None after the last."""
        return self._part(digest, number) if self.holds(id, digest) else None

    def drop_checkpoint(self, id: str) -> None:
        """Give up a checkpoint that will not load. The state is then rebuilt by replay, as far as it can be."""
        with self._database.write(sync=True) as connection:
            if not (journal := self._locked(connection, id)):
                raise UsageError(f"There is no {id!r} in the store")
            if live(self._database, journal):
                raise Busy(f"Cannot drop the checkpoint of {id!r}: it is in use by a writer")
            connection.execute(checkpoints.delete().where(checkpoints.c.journal == journal["number"]))

    def info(self, id: str) -> Info | None:
        journal = self._journal(id)
        return self._info(journal) if journal else None

    def list(
        self,
        kind: str | None = None,
        owner: str | None = None,
        status: str | None = None,
        limit: int = 100,
        before: Info | None = None,
    ) -> builtins.list[Info]:
        """Journals, the last created first. For the next page, pass this one's last item as `before`."""
        query = self._journals.order_by(journals.c.number.desc()).limit(limit)
        for name, value in {"kind": kind, "owner": owner, "status": status}.items():
            if value is not None:
                query = query.where(journals.c[name] == escape(value))
        if before:
            query = query.where(journals.c.number < before.number)
        return [self._info(journal) for journal in self._all(query)]

    def search(self, sought: words.Sought, limit: int, before: Info | None = None) -> builtins.list[Info]:
        """As `list`, for the journals that have some words."""
        return [self._info(journal) for journal in self._all(sought.narrow(self._journals, before).limit(limit))]

    def updated(self, ids: Sequence[str]) -> dict[str, float]:
        """When each of these journals that exists was last written to. No summary is read."""
        query = sa.select(journals.c.id, journals.c.updated)
        pages = (map(escape, ids[at : at + PAGE]) for at in range(0, len(ids), PAGE))
        rows = (row for page in pages for row in self._all(query.where(journals.c.id.in_(builtins.list(page)))))
        return {unescape(row["id"]): row["updated"] for row in rows}

    def about(self, subject: str) -> builtins.list[Info]:
        """The journals whose summary has this `subject`, the last created first. No other is read."""
        query = self._journals.where(journals.c.subject == escape(subject)).order_by(journals.c.number.desc())
        return [self._info(journal) for journal in self._all(query)]

    def rows(self, kind: str, shape: type[Shape]) -> Rows[Shape]:
        """Plain rows beside the journals, for counters and flags."""
        return Rows(self._database, kind, shape)

    def fork(self, id: str, new_id: str, *, upto: int | None = None) -> None:
        """Copy a journal, or its first `upto` entries, to a new id."""
        if not (source := self._journal(id)):
            raise UsageError(f"There is no {id!r} in the store")
        upto = source["length"] if upto is None else upto
        if not 0 <= upto <= source["length"]:
            raise UsageError(f"Cannot fork {id!r} at entry {upto}: it has {source['length']}")
        head = source["origin"]
        try:
            for row in self._checked(source):  # or the copy's new seal would vouch for an altered record
                head = row["hash"] if row["seq"] == upto else head
        except _Altered as problem:
            raise StoreError(f"Cannot fork {id!r}: {problem}") from None
        meta = payload.unpack(source["meta"])
        if source["status"] == "running" or upto < source["length"]:  # how that work ends is not part of the copy
            meta = {name: value for name, value in meta.items() if name not in ("status", "error")}
        kept = {name: source[name] for name in ("kind", "origin", "owner")}
        new = self._new(new_id, **kept, **summary(meta), length=upto, head=head)
        with self._database.write(sync=True) as connection:
            if (self._locked(connection, id) or {}).get("number") != source["number"]:
                raise UsageError(f"{id!r} was deleted while it was being forked")
            number = connection.scalar(self._database.insert_new(journals).returning(journals.c.number), new)
            if number is None:
                raise UsageError(f"Cannot fork to {new_id!r}: that id is taken")
            for table in (entries, uses, checkpoints):
                columns = [sa.literal(number) if column.name == "journal" else column for column in table.c]
                rows = sa.select(*columns).where(table.c.journal == source["number"], table.c.seq <= upto)
                connection.execute(table.insert().from_select(table.c.keys(), rows))
            if upto == source["length"]:
                words.copy(connection, source["number"], number)
            words.add(connection, number, new_id, [new_id, *words.of_summary(meta)])

    @contextmanager
    def amend(self, id: str) -> Iterator[dict[str, Any]]:
        """A journal's `meta`, to change in one short transaction, with no lease."""
        with self._database.write(sync=False) as connection:
            if not (journal := self._locked(connection, id)):
                raise StoreError(f"There is no {id!r} in the store at {self.location}")
            yield (meta := payload.unpack(journal["meta"]))
            connection.execute(_AMEND, {"name": journal["id"], **summary(meta)})

    def delete(self, id: str, *, scrub: bool = True) -> bool:
        """Remove a journal, and say whether there was one. On SQLite, `scrub` rewrites the file to leave no trace."""
        with self._database.write(sync=True) as connection:
            if not (journal := self._locked(connection, id)):
                return False
            if live(self._database, journal):
                raise Busy(f"Cannot delete {id!r}: it is in use by a writer")
            number = journal["number"]
            others = uses.alias()
            connection.execute(journals.delete().where(journals.c.number == number))
            for table in (entries, checkpoints, word_lists):
                connection.execute(table.delete().where(table.c.journal == number))
            self._database.lock(connection, exclusive=True)
            shared = sa.exists().where(others.c.digest == uses.c.digest, others.c.journal != number)
            unshared = sa.select(uses.c.digest).where(uses.c.journal == number, ~shared)
            connection.execute(blobs.delete().where(blobs.c.digest.in_(unshared)))
            connection.execute(uses.delete().where(uses.c.journal == number))
        try:
            if scrub:
                self._database.scrub()
        except StoreError as error:
            raise StoreError(f"{id!r} was deleted, but traces may remain until the next delete. {error}") from None
        return True

    def verify(self, id: str) -> Verdict:
        """Check a journal's seal, every link of its chain and every large value."""
        last = sa.select(sa.func.max(entries.c.seq)).where(entries.c.journal == journals.c.number).scalar_subquery()
        found = self._all(self._journals.add_columns(last.label("last")).where(journals.c.id == escape(id)))
        if not found:
            return Verdict(False, 0, False, "", f"there is no {id!r} in the store")
        journal = found[0]
        intact = 0
        head = b""
        problem = None
        seen: set[bytes] = set()
        try:
            for row in self._checked(journal):
                for digest in payload.digests(row["data"]) - seen:
                    if self._load(digest) is None:
                        raise _Altered(f"a large value of entry {row['seq']} is missing or was altered")
                    seen.add(digest)
                intact = row["seq"]
                head = row["hash"]
            if (journal["last"] or 0) != intact:
                raise _Altered(f"there are entries after its sealed end, entry {intact}")
        except _Altered as error:
            problem = str(error)
        return Verdict(problem is None, intact, journal["keyed"], head.hex(), problem)

    def _checked(self, journal: Row) -> Iterator[Row]:
        if problem := self._chain.problem(journal):
            raise _Altered(problem)
        seq = 0
        head = journal["origin"]
        for row in self._rows(journal, sa.true(), 0, journal["length"], False, PAGE):
            if row["seq"] != seq + 1:
                break
            seq = seq + 1
            head = self._chain.link(head, row)
            if head != row["hash"]:
                raise _Altered(f"entry {seq} was altered or moved")
            yield row
        if seq != journal["length"]:
            raise _Altered(f"entry {seq + 1} of {journal['length']} is missing")
        if head != journal["head"]:
            raise _Altered("its entries are not the ones that were sealed")

    def _rows(
        self, journal: Row, where: sa.ColumnElement[bool], after: int, upto: int, reverse: bool, size: int
    ) -> Iterator[Row]:
        while after < upto:
            page = self._all(_page(where, reverse, size), number=journal["number"], after=after, upto=upto)
            yield from page
            if len(page) < size:
                return
            after, upto = (after, page[-1]["seq"] - 1) if reverse else (page[-1]["seq"], upto)

    def _load(self, digest: bytes) -> bytes | None:
        buffer = io.BytesIO()  # a part at a time, so that it is in memory only once
        for number in count():
            if not buffer.write(self._part(digest, number) or b""):
                break
        value = buffer.getvalue()
        return value if hashlib.sha256(value).digest() == digest else None

    def _part(self, digest: bytes, number: int) -> bytes | None:
        rows = self._all(_PART, digest=digest, number=number)
        return _join(rows) if rows else None

    def _blob(self, digest: bytes) -> bytes:
        if (value := self._load(digest)) is None:
            raise StoreError(f"The store at {self.location} is damaged: a large value is missing or was altered")
        return value

    def _all(self, query: Any, **values: Any) -> builtins.list[Row]:
        with self._database.read() as connection:
            result = connection.execute(query, values)
            names = tuple(result.keys())
            return [dict(zip(names, row, strict=True)) for row in result.all()]

    def _journal(self, id: str) -> Row | None:
        return next(iter(self._all(_by_name(self._database.clock, False), name=escape(id))), None)

    def _locked(self, connection: sa.Connection, id: str) -> Row | None:
        return connection.execute(_by_name(self._database.clock, True), {"name": escape(id)}).mappings().first()

    def _new(self, id: str, **columns: Any) -> dict[str, Any]:
        now = time.time()
        columns.update(id=escape(id), created=now, updated=now, keyed=self._chain.keyed)
        return columns | {"seal": self._chain.seal(columns)}

    def _info(self, row: Row) -> Info:
        id, kind, owner = (unescape(row[name]) for name in ("id", "kind", "owner"))
        meta = payload.unpack(row["meta"])
        held = live(self._database, row)
        return Info(id, kind, owner, row["created"], row["updated"], row["length"], meta, held, row["number"])


class _Altered(Exception):
    """What is wrong with a journal."""


def _filters(kinds: Iterable[str] | None, call: str | None) -> list[sa.ColumnElement[bool]]:
    """Conditions that together select the entries, each of which one index serves in order."""
    names = None if kinds is None else frozenset(map(escape, [kinds] if isinstance(kinds, str) else kinds))
    return _conditions(names, None if call is None else escape(call))


@lru_cache(maxsize=64)
def _conditions(names: frozenset[str] | None, call: str | None) -> list[sa.ColumnElement[bool]]:
    """The same objects each time, so that `_page` knows them."""
    if call is None:
        return [sa.true()] if names is None else [entries.c.kind == name for name in names]
    of_kind = sa.true() if names is None else (entries.c.kind + "").in_(sorted(names))  # `+ ""` rules out an index
    return [(entries.c.call == call) & of_kind]


def _join(rows: list[Row]) -> bytes:
    try:
        return b"".join(row["data"] for row in sorted(rows, key=lambda row: row["part"]))
    except TypeError:  # SQLite lets a column hold any type; the caller's check of the hash then fails
        return b""
