"""Whether a call that a run does not know is the next item of a loop, or a recorded call whose inputs have changed.

Taking a changed call for a new one would repeat its effects, so the answer is yes only on evidence.
"""

from collections import defaultdict
from collections.abc import Iterable

from invocant.replay.identity.digests import COUNTED, DRAWN, Marks
from invocant.replay.identity.marks import input_of, is_field, is_id


class Loop:
    """The recorded calls that have one form: the same names of inputs and the same return type."""

    def __init__(self, calls: list[Marks]) -> None:
        self._count = len(calls)
        self._seen: defaultdict[str, set[bytes | None]] = defaultdict(set)
        places = {place for marks in calls for place in marks}
        for marks in calls:
            for place in places:
                self._seen[place].add(marks.get(place))
        varying = {place for place in places if len(self._seen[place]) > 1 or self._count == 1}
        items = set(map(input_of, varying))
        self._shared = [place for place in places if input_of(place) not in items]
        self._ids = sorted(filter(is_id, varying))
        # What each process may draw afresh would make old items look new.
        drawn = {place for place in varying if _any_is(DRAWN, self._seen[place])}
        # The mark of a whole record covers its id too.
        self._others = sorted(varying - {*self._ids, *drawn, *map(input_of, [*self._ids, *drawn])})
        self._drawn = [place for place in drawn if len(self._seen[place]) == self._count]
        self._known_ids = {_pick(marks, self._ids) for marks in calls}
        self._known_others = {_pick(marks, self._others) for marks in calls}

    def goes_on_with(self, marks: Marks) -> bool:
        if any(marks.get(place) not in self._seen[place] for place in self._shared):
            return False
        return self._has_new_id(marks) if self._ids else self._is_new_throughout(marks)

    def _has_new_id(self, marks: Marks) -> bool:
        ids = _pick(marks, self._ids)
        if ids in self._known_ids or None in ids:
            return False
        if all(id and id.startswith(COUNTED) for id in ids):
            return True
        others_tell = _any_is(DRAWN, ids) or len(self._known_others) == self._count
        return not (others_tell and _pick(marks, self._others) in self._known_others)

    def _is_new_throughout(self, marks: Marks) -> bool:
        telling = [place for place in self._others if len(self._seen[place]) == self._count]
        if self._count < 2 or not any(map(is_field, telling)):
            return False
        # A new time or random text is no evidence of a new item, but a known one is evidence of an old item.
        return all(marks.get(place) not in self._seen[place] for place in telling + self._drawn)


def _any_is(origin: bytes, marks: Iterable[bytes | None]) -> bool:
    return any(mark and mark.startswith(origin) for mark in marks)


def _pick(marks: Marks, places: Iterable[str]) -> tuple[bytes | None, ...]:
    return tuple(map(marks.get, places))
