"""Changes to a cell's syntax tree that let it treat host tools and objects as its own.

The names that they call come from `Tools.builtins`.
"""

import ast
from collections import Counter
from collections.abc import Iterator
from typing import Any

# The functions of asyncio whose first argument is awaitable, or holds awaitables. `gather` takes any number.
SCHEDULERS = {"gather", "create_task", "ensure_future", "wait_for", "shield", "as_completed", "wait", "run"}
SCHEDULERS |= {"run_until_complete"}
_HEAP_WRITES = {"heapify", "heappush", "heappop", "heappushpop", "heapreplace"}
_LOOP_MAKERS = {"TaskGroup", "Runner", "get_event_loop", "get_running_loop", "new_event_loop"}


def for_references(tree: ast.Module, source: str) -> None:
    if "await" in source or "asyncio" in source:
        _for_asyncio(list(ast.walk(tree)))
    for node in ast.walk(tree) if "print(" in source or "dump" in source or "heap" in source else ():
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "print":
            _for_print(node)
        elif isinstance(node, ast.Call) and _last_name(node.func) in ("dump", "dumps"):
            node.func = _through("__json__", node.func)
        elif isinstance(node, ast.Call) and _last_name(node.func) in _HEAP_WRITES:
            _for_heapq(node)


def place_of(node: ast.expr | ast.stmt) -> dict[str, Any]:
    """Keywords that put a new node where this one is. `ast.fix_missing_locations` would walk the whole tree."""
    return {
        "lineno": node.lineno,
        "col_offset": node.col_offset,
        "end_lineno": node.end_lineno,
        "end_col_offset": node.end_col_offset,
    }


def call_of(name: str, *args: ast.expr, at: ast.expr | ast.stmt) -> ast.Call:
    place = place_of(at)
    return ast.Call(ast.Name(name, ast.Load(), **place), list(args), [], **place)


def _through(name: str, node: ast.expr) -> ast.expr:
    return call_of(name, node, at=node)


def _for_print(call: ast.Call) -> None:
    if any(keyword.arg == "file" for keyword in call.keywords):
        return
    for at, argument in enumerate(call.args):
        if isinstance(argument, ast.JoinedStr):
            for part in argument.values:
                if isinstance(part, ast.FormattedValue) and part.conversion == -1 and not part.format_spec:
                    part.value = _through("__printable__", part.value)
        elif not isinstance(argument, ast.Constant | ast.Starred):
            call.args[at] = _through("__printable__", argument)


def _for_heapq(call: ast.Call) -> None:
    if call.args and not isinstance(call.args[0], ast.Starred):
        call.args[0] = _through("__writable__", call.args[0])


def _for_asyncio(nodes: list[ast.AST]) -> None:
    """A tool call that is written for asyncio to schedule waits for that. Any other runs at once."""
    scheduling = [node for node in nodes if isinstance(node, ast.Call) and _last_name(node.func) in SCHEDULERS]
    known = _asyncio_names(nodes)
    scheduled: list[ast.expr] = []
    for call in scheduling:
        if ast.unparse(call.func).partition(".")[0] in known:
            arguments = call.args if _last_name(call.func) == "gather" else call.args[:1]
            scheduled += [item for argument in arguments for item in _items(argument)]
    for item in [*scheduled, *_assigned_only_for(scheduled, nodes)]:
        if isinstance(item, ast.Call) and _last_name(item.func) not in SCHEDULERS:
            item.func = _through("__later__", item.func)
    for call in scheduling:
        call.func = _through("__scheduler__", call.func)
    for node in nodes:
        if isinstance(node, ast.Await):
            node.value = _through("__awaitable__", node.value)


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _asyncio_names(nodes: list[ast.AST]) -> set[str]:
    """The variables that hold asyncio, one of its functions, a task group or a loop."""
    names = {"asyncio"}
    for node in nodes:
        match node:
            case ast.Import():
                names |= {alias.asname for alias in node.names if alias.name == "asyncio" and alias.asname}
            case ast.ImportFrom(module="asyncio"):
                names |= {alias.name for alias in node.names}
            case ast.withitem(ast.Call(maker), ast.Name(name)) | ast.Assign([ast.Name(name)], ast.Call(maker)):
                if _last_name(maker) in _LOOP_MAKERS:
                    names.add(name)
    return names


def _items(node: ast.expr) -> Iterator[ast.expr]:
    """The expression itself, or the items of the collection that it spells out."""
    match node:
        case ast.Starred(ast.Call()):  # it gives the collection, not an item
            return
        case ast.Starred(inner) | ast.ListComp(inner) | ast.SetComp(inner) | ast.GeneratorExp(inner):
            yield from _items(inner)
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            for item in items:
                yield from _items(item)
        case _:
            yield node


def _assigned_only_for(scheduled: list[ast.expr], nodes: list[ast.AST]) -> Iterator[ast.expr]:
    """What is put in the variables that the cell fills once, and reads only to schedule them."""
    names = [node for node in nodes if isinstance(node, ast.Name)]
    uses = Counter(name.id for name in names)
    uses.subtract(item.id for item in scheduled if isinstance(item, ast.Name))
    unpacked = {_last_name(node.value) for node in nodes if isinstance(node, ast.Starred)}
    stores = Counter(name.id for name in names if isinstance(name.ctx, ast.Store))
    contents: dict[str, list[ast.expr]] = {item.id: [] for item in scheduled if isinstance(item, ast.Name)}
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], ast.Call()) if name in unpacked:
                continue
            case ast.Assign([ast.Name(name)], value) | ast.Call(ast.Attribute(ast.Name(name), "append"), [value]):
                if name in contents:
                    contents[name] += _items(value)
                    uses[name] -= 1
    for name, items in contents.items():
        if not uses[name] and stores[name] == 1:
            yield from items
