"""Add the Python that Triton never compiled: whole functions, and the arms of an `if` on a constant.

No machine code stands for those lines. They differ from lines that were optimized away, in that Triton's front end has
made nothing of them either.
"""

import ast
from collections.abc import Iterator
from pathlib import Path

from warplens.coverage.files import FileCoverage

_WHILE_COMPILING = {"static_assert", "static_print", "device_assert", "constexpr"}
_MAY_DO_NOTHING = {"to", "cast", "broadcast_to", "multiple_of", "max_contiguous", "max_constancy"}


def add_functions(coverage: FileCoverage, path: str, starts: set[int], compiled: set[int]) -> None:
    """Complete a file's coverage. Its device functions begin at `starts`, and the lines `compiled` made code."""
    compiled = compiled | set(coverage.lines)
    for function in ast.walk(ast.parse(Path(path).read_bytes())):
        if isinstance(function, ast.FunctionDef) and _first_line(function) in starts:
            lines = _lines([function])
            if compiled.isdisjoint(lines):
                coverage.lines[function.lineno] = 0
            for line in _never_compiled(function.body, compiled):
                coverage.lines[line] = 0
            if counts := [coverage.lines[line] for line in lines if line in coverage.lines]:
                coverage.forget_functions(lines)
                coverage.add_function(function.name, function.lineno, next(filter(None, counts), 0), is_kernel=True)


def _first_line(function: ast.FunctionDef) -> int:
    return function.decorator_list[0].lineno if function.decorator_list else function.lineno


def _lines(statements: list[ast.stmt]) -> range:
    return range(statements[0].lineno, (statements[-1].end_lineno or 0) + 1)


def _never_compiled(body: list[ast.stmt], compiled: set[int]) -> Iterator[int]:
    """Yield the first line of each statement that computes something, in the suites of which nothing was compiled."""
    is_unused = bool(body) and compiled.isdisjoint(_lines(body))
    for statement in body:
        if isinstance(statement, ast.If | ast.For | ast.While | ast.With):
            yield from _never_compiled(statement.body, compiled)
            yield from _never_compiled(getattr(statement, "orelse", []), compiled)
        elif is_unused and _computes(statement):
            yield statement.lineno


def _computes(statement: ast.stmt) -> bool:
    """Return whether a statement has a call or arithmetic for which the front end would surely have made code."""
    if isinstance(statement, ast.AnnAssign) and "constexpr" in ast.unparse(statement.annotation):
        return False
    nodes = list(ast.walk(statement))
    calls = {ast.unparse(node.func).rpartition(".")[2] for node in nodes if isinstance(node, ast.Call)}
    if isinstance(statement, ast.Assert) or not calls.isdisjoint(_WHILE_COMPILING):
        return False
    return bool(calls - _MAY_DO_NOTHING) or any(isinstance(node, ast.BinOp | ast.AugAssign) for node in nodes)
