"""Turn a cell's source into a function, so that `return` at top level is a real return."""

import __future__

import ast
import linecache
import sys
import traceback
from types import CodeType
from typing import Any

from invocant.repl import imports, inplace, rewrites
from invocant.repl.advice import advice
from invocant.repl.rewrites import call_of, place_of
from invocant.repl.sources import PREFIX as PREFIX
from invocant.repl.sources import remember
from invocant.values.exceptions import both_ends

_MAX_MESSAGE = 10_000
_FIRST_LINE: dict[str, Any] = {"lineno": 1, "col_offset": 0}
_NO_ARGUMENTS = ast.arguments([], [], None, [], [], None, [])
_NO_TYPE_PARAMETERS: dict[str, Any] = {"type_params": []} if sys.version_info >= (3, 12) else {}


def _result(status: str, value: ast.expr | None, at: ast.stmt) -> ast.Return:
    place = place_of(at)
    pair = [ast.Constant(status, **place), value or ast.Constant(None, **place)]
    return ast.Return(ast.Tuple(pair, ast.Load(), **place), **place)


class _TopLevel(ast.NodeTransformer):
    """Rewrites what a function body would read differently from a module, and collects the names it binds."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.awaits = False
        self.guarded = 0  # inside this many `try` and `with` blocks

    def visit(self, node: Any) -> Any:
        self.awaits |= isinstance(node, ast.Await | ast.AsyncFor | ast.AsyncWith) or bool(getattr(node, "is_async", 0))
        match node:
            case ast.Constant() | ast.Lambda():
                return node
            case ast.Name():
                if not isinstance(node.ctx, ast.Load):
                    self.names.add(node.id)
                return node
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self.names.add(node.name)
                return node
            case ast.comprehension():
                node.iter = self.visit(node.iter)
                node.ifs = [self.visit(test) for test in node.ifs]
                return node
            case ast.ImportFrom(module="__future__"):
                return ast.copy_location(ast.Pass(), node)
            case ast.ImportFrom(names=[ast.alias(name="*")]):
                statement = ast.Constant(ast.unparse(node), **place_of(node))
                return ast.Expr(call_of("exec", statement, call_of("globals", at=node), at=node), **place_of(node))
            case ast.alias():
                self.names.add(node.asname or node.name.partition(".")[0])
            case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
                self.names.add(name)
            case ast.MatchMapping(rest=str(name)):
                self.names.add(name)
            case ast.AnnAssign():
                node.simple = 0  # or the name could not be global
            case ast.Yield() | ast.YieldFrom():
                raise SyntaxError(f"'yield' outside function (line {node.lineno})")
            case ast.Call(func=ast.Name(id="locals" | "vars"), args=[]):
                return call_of("globals", at=node)
            case ast.Call(func=ast.Name(id="dir"), args=[]):
                return call_of("sorted", call_of("globals", at=node), at=node)
            case ast.Call(func=ast.Name(id="exec"), args=[_], keywords=[]):
                node.args.append(call_of("globals", at=node))
        guards = isinstance(node, ast.Try | ast.TryStar | ast.With | ast.AsyncWith)
        self.guarded += guards
        self.generic_visit(node)
        self.guarded -= guards
        match node:
            case ast.Return(value=ast.Call(func=ast.Name(id="invoke")) as call) if not self.guarded:
                call.args.insert(0, call.func)
                call.func = ast.Name("__hand_over__", ast.Load(), **place_of(call))
            case ast.Return():
                return _result("returned", node.value, at=node)
        return node


def build(source: str) -> tuple[CodeType, set[str]]:
    """The cell's code and the names that it binds. Running the code gives `(status, value)` or None."""
    filename = remember(source)
    tree = ast.parse(source, filename)
    rewrites.for_references(tree, source)
    if "inplace" in source:
        inplace.rewrite(tree)
    body: list[Any] = tree.body
    lazy = any(isinstance(node, ast.ImportFrom) and node.module == "__future__" for node in body)
    echoes = bool(body) and isinstance(body[-1], ast.Expr)
    is_literal = len(body) == 1 and isinstance(body[0], ast.Return) and isinstance(body[0].value, ast.Constant)
    top = _TopLevel()
    body = [top.visit(node) for node in body]
    if echoes:
        body[-1] = _result("done", body[-1].value, at=body[-1])
    if not is_literal:
        body[:0] = imports.implied(source, top.names)
    start = ast.Global(sorted(top.names), **_FIRST_LINE) if top.names else ast.Pass(**_FIRST_LINE)
    define: Any = ast.AsyncFunctionDef if top.awaits else ast.FunctionDef
    function = define("cell", _NO_ARGUMENTS, [start, *body], [], **_FIRST_LINE, **_NO_TYPE_PARAMETERS)
    flags = __future__.annotations.compiler_flag if lazy else 0
    code = compile(ast.Module([function], []), filename, "exec", flags, dont_inherit=True)
    return next(constant for constant in code.co_consts if isinstance(constant, CodeType)), top.names


def explain(error: BaseException) -> str:
    """A traceback of the model's own lines, then the error."""
    frames = [
        (f.f_code, n) for f, n in traceback.walk_tb(error.__traceback__) if f.f_code.co_filename.startswith(PREFIX)
    ]
    lines = []
    for code, number in frames if len(frames) <= 6 else frames[:2] + frames[-4:]:
        where = "" if code.co_name == "cell" else f" in {code.co_name}"
        lines.append(f"line {number}{where}: {linecache.getline(code.co_filename, number or 0).strip()[:200]}")
    if isinstance(error, SyntaxError) and str(error.filename).startswith(PREFIX):
        source = linecache.getline(str(error.filename), error.lineno or 0).strip()[:200]
        return f"line {error.lineno}: {source}\n{type(error).__name__}: {error.msg}"
    message = message_of(error)
    return "\n".join([*lines, f"{type(error).__name__}: {message}".removesuffix(": "), *advice(error, message)])


def message_of(error: BaseException) -> str:
    try:
        return both_ends(str(error), _MAX_MESSAGE)
    except Exception:
        return "(its message could not be printed)"
