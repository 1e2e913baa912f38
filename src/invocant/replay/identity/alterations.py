"""What calls did to their host objects, and whether that has outlived a restart.

A recorded tool call is not made again. So a change that lived only in the old process's memory is gone, though the
call counts as made.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NoReturn

from invocant.journal.callid import NO_CALL, CallId
from invocant.journal.events import Altered, Assignment
from invocant.journal.journal import Journal
from invocant.replay.identity.digests import Marks, is_secret
from invocant.replay.identity.marks import Identity
from invocant.values import codec


class Alterations:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._places: dict[CallId, list[str]] = {}
        self._assigned: defaultdict[CallId, dict[tuple[int, str], Assignment]] = defaultdict(dict)
        for logged in journal.of_run:
            if isinstance(logged.event, Altered):
                self._apply(logged.event)

    def note(self, id: CallId, identity: Identity, places: set[str]) -> None:
        """`places` are the fields that differ from when the call began."""
        news = []
        for item in _unsaved(identity):
            known = self._assigned[id].get((item.row, item.column))
            if not known or known.value != item.value:
                news.append(item._replace(was=(known or item).was))
        if news or sorted(places) != self._places.get(id, []):
            self._apply(self._journal.append(NO_CALL, Altered(id, sorted(places), news)).event)
            self._journal.commit()

    def take_up(self, id: CallId, began_with: Marks, identity: Identity) -> None:
        """A recorded call is made again. Put back what it had set on database rows, and name what else is gone."""
        gone = [place for place in self._places.get(id, []) if identity.marks.get(place) == began_with.get(place)]
        may_lack_some = identity.is_large and not self._journal.has_finished(id)  # since the last look
        for item in self._assigned.get(id, {}).values():
            place, row = identity.objects[item.row]
            if not _put_back(row, item) or may_lack_some:
                gone.append(f"{place}.{item.column}")
        if gone:
            names = ", ".join(f"`{place}`" for place in list(dict.fromkeys(gone))[:5])
            warnings.warn(
                f"Calls of the run {self._journal.id!r} changed {names} before it was restarted. Those changes are "
                "gone, and the calls are not made again. Have a call return what must last, or have its tools save it.",
                stacklevel=1,
            )

    def _apply(self, event: Altered) -> None:
        self._places[event.key] = event.places
        for item in event.assigned:
            self._assigned[event.key][item.row, item.column] = item


def _unsaved(identity: Identity) -> Iterator[Assignment]:
    """What has been set on SQLAlchemy's rows among the inputs, and not yet sent to the database."""
    for number, (_, row) in enumerate(identity.objects):
        if state := getattr(row, "__dict__", {}).get("_sa_instance_state"):
            for column, was in list(state.committed_state.items()):
                if column in state.mapper.column_attrs and column in state.dict:
                    yield Assignment(number, column, _encoded(column, was), _encoded(column, state.dict[column]))


def _put_back(row: Any, assignment: Assignment) -> bool:
    """Whether the column now has that value, or one that was given to it later."""
    column, was, value = assignment.column, assignment.was, assignment.value
    with suppress(Exception):  # such as a row that has lost its session
        now = _encoded(column, getattr(row, column))
        if was and value and now == was:
            setattr(row, column, codec.decode(value, _refuse))
            return True
        return now == value or bool(was and now != was)
    return False


def _encoded(column: str, value: Any) -> bytes:
    """Empty for a secret, for what is not data, and for an old value that had not been loaded."""
    with suppress(codec.Untransferable):
        return b"" if is_secret(column, value) else codec.encode(value, _refuse)
    return b""


def _refuse(value: Any) -> NoReturn:
    raise codec.Untransferable(f"a {type(value).__name__} is not data")
