"""What to do when code that needs a real object is given a reference."""

import linecache
import re
import traceback

from invocant.repl import proxies
from invocant.repl.sources import PREFIX

_REFERENCE = (
    "This {name} is a reference to a host object. Where real data is needed, "
    "give a copy, such as list(x), dict(x), str(x) or its attributes."
)
_SQL = (
    "The database is a host object, so use SQL statements on it, like this: "
    "with engine.connect() as c: "
    "r = c.execute(sqlalchemy.text(query), parameters); df = pd.DataFrame(map(tuple, r), columns=list(r.keys()))"
)


def advice(error: BaseException, message: str) -> list[str]:
    """A line to add to the error, if a reference is likely to be its cause."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if not frames or not proxies.classes:
        return []
    libraries = [frame for frame in frames if not frame.f_code.co_filename.startswith(PREFIX)]
    libraries = [frame for frame in libraries if not str(frame.f_globals.get("__name__")).startswith("invocant.")]
    from_host = frames[-1].f_globals.get("__name__") == "invocant.repl.tools"
    given = [type(value) for frame in libraries for value in frame.f_locals.values() if type(value) in proxies.classes]
    in_pandas_sql = any(frame.f_globals.get("__name__") == "pandas.io.sql" for frame in libraries)
    if in_pandas_sql and re.search(r"\[SQL: \S+\s|Execution failed on sql '[^\s']+\s", message):
        return []  # the query is at fault
    if in_pandas_sql and any(kind._traits.lineage[0].startswith("sqlalchemy.") for kind in given):
        return [_SQL]
    if given and not from_host:
        return [_REFERENCE.format(name=given[0].__name__)]
    if libraries and not from_host and (name := _passed_on_last_line(error)):
        return [_REFERENCE.format(name=name)]
    named = {kind.__name__ for kind in list(proxies.classes)} & set(re.findall(r"\w+", message))
    if named and isinstance(error, TypeError) and not from_host and "host object" not in message:
        return [_REFERENCE.format(name=min(named))]
    return []


def _passed_on_last_line(error: BaseException) -> str:
    """The class of a reference that the model's failing line uses as a whole."""
    own = [place for place in traceback.walk_tb(error.__traceback__) if place[0].f_code.co_filename.startswith(PREFIX)]
    for frame, number in own[-1:]:
        for name in re.findall(r"(?<![\w.'\"])\w++(?![.(\[])", linecache.getline(frame.f_code.co_filename, number)):
            kind = type(frame.f_locals.get(name, frame.f_globals.get(name)))
            if kind in proxies.classes:
                return kind.__name__
    return ""
