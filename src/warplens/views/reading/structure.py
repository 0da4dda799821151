"""Turn a function's control-flow graph into loops and branches. An edge that does not nest stays a `goto`.

A block with one forward predecessor is written in line on that path. Any other is written after the block that
dominates it, or after the loop that it follows. This is based on Ramsey, "Beyond Relooper" (ICFP 2022).
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from warplens.analysis.reading.functions import SsaExit, SsaFunction
from warplens.analysis.reading.out_edges import FunctionExit

_DEEPEST = 24
_INDENT = "  "


class BranchTest(NamedTuple):
    """The text of a condition, and of its negation."""

    holds: str
    fails: str

    @property
    def opposite(self) -> "BranchTest":
        return BranchTest(self.fails, self.holds)


class Jump(NamedTuple):
    """A line after which control does not fall through."""

    text: str


class BlockLabel(NamedTuple):
    """The start of a basic block. It is printed only if some `goto` names it."""

    block: int


@dataclass
class If:
    test: BranchTest
    yes: list["Item"]
    no: list["Item"] = field(default_factory=list)


@dataclass
class Loop:
    """A loop that starts at the block `header`. A `break` goes to the block `after`."""

    header: int
    after: int | None
    body: list["Item"] = field(default_factory=list)
    is_continued: bool = False
    breaks: int = 0


Item = str | Jump | BlockLabel | If | Loop
_BREAK = Jump("break;")


class BlockText(Protocol):
    """Supplies the text of basic blocks. It is asked in an order in which definitions come before their uses."""

    def statements(self, block: int) -> list[Item]: ...
    def test(self, edge: SsaExit) -> BranchTest: ...
    def copies(self, edge: SsaExit) -> list[Item]: ...
    def is_empty(self, block: int) -> bool: ...


class Structure:
    """The nested statements of one function."""

    def __init__(self, function: SsaFunction, contents: BlockText) -> None:
        self._function = function
        self._shape = shape = function.dominators
        self._contents = contents
        self._labelled: set[int] = set()
        self._after_block: dict[int, list[int]] = {node: [] for node in shape.order}
        self._after_loop: dict[int, list[int]] = {header: [] for header in shape.loops}
        self._placed: set[int] = set()
        self._loops_around: dict[int, list[int]] = {node: [] for node in shape.order}
        for header, body in shape.loops.items():
            for node in body:
                self._loops_around[node].append(header)
        for node in shape.order[1:]:
            self._place(node)
        self._items = self._sequence([shape.order[0]], None, None, 0)

    def _place(self, node: int) -> None:
        """Decide whether a block is written after a loop, after its dominator, or in line on its only incoming edge."""
        shape = self._shape
        parent = shape.parent[node]
        forward_predecessors = [before for before in shape.predecessors[node] if not shape.dominates(node, before)]
        left = [header for header in self._loops_around[parent] if node not in shape.loops[header]]
        is_side_exit = left and left[0] not in self._targets(parent) and self._has_other_exit(left[0], node)
        if left and not (len(forward_predecessors) == 1 and is_side_exit):
            self._after_loop[left[0]].append(node)
        elif len(forward_predecessors) > 1:
            self._after_block[parent].append(node)
        else:
            return
        self._placed.add(node)

    def _targets(self, node: int) -> list[int | FunctionExit]:
        return [edge.target for edge in self._function.blocks[node].exits]

    def _has_other_exit(self, header: int, node: int) -> bool:
        """Whether a loop is also left at a latch, to a block other than `node`. That exit is its natural end."""
        body = self._shape.loops[header]
        latches = (before for before in self._shape.predecessors[header] if before in body)
        return any(target != node and target not in body for latch in latches for target in self._targets(latch))

    def _sequence(self, pending: list[int], after: int | None, loop: Loop | None, depth: int) -> list[Item]:
        """Write the blocks on the stack `pending`, and all that they dominate.

        Control then falls through to `after`.
        """
        items: list[Item] = []
        is_loop_start = loop is not None and pending == [loop.header]
        while pending:
            node = pending.pop()
            if not is_loop_start:
                items.append(BlockLabel(node))
            if node in self._shape.loops and not is_loop_start:
                pending += reversed(self._after_loop[node])
                inner = Loop(node, pending[-1] if pending else after)
                inner.body = self._sequence([node], node, inner, depth + 1)
                items.append(inner)
                continue
            is_loop_start = False
            items += self._contents.statements(node)
            pending += reversed(self._after_block[node])
            items += self._branches(node, pending, pending[-1] if pending else after, loop, depth)
        return items

    def _is_inline(self, source: int, target: int | FunctionExit) -> bool:
        """Whether an edge's target is written in line on that edge."""
        return isinstance(target, int) and target not in self._placed and not self._shape.goes_back(source, target)

    def _branches(self, node: int, pending: list[int], after: int | None, loop: Loop | None, depth: int) -> list[Item]:
        """Write a block's exits.

        The last successor is pushed on `pending` where possible, so that a long chain of branches does not nest.
        """
        *conditional, last = self._function.blocks[node].exits
        items: list[Item] = []
        if len(conditional) == 1 and depth < _DEEPEST:
            test = self._contents.test(conditional[0])
            [first, last] = sorted((conditional[0], last), key=lambda edge: self._weight(node, edge, after))
            test = test if first is conditional[0] else test.opposite
            yes = self._edge(node, first, after, loop, depth + 1)
            if _falls_through(yes):
                return _if_else(test, yes, self._edge(node, last, after, loop, depth + 1))
            items.append(If(test, yes))
        else:
            for edge in conditional:
                test = self._contents.test(edge)
                if self._is_inline(node, edge.target) and isinstance(edge.target, int):
                    self._placed.add(edge.target)
                    pending.append(edge.target)
                    after = edge.target
                items.append(If(test, self._edge(node, edge, None, loop, depth + 1)))
        items += self._contents.copies(last)
        if isinstance(last.target, int) and self._is_inline(node, last.target):
            pending.append(last.target)
        elif isinstance(last.target, int):
            items += self._jump(last.target, after, loop)
        return items

    def _weight(self, node: int, edge: SsaExit, after: int | None) -> float:
        """Estimate the amount of text on an edge. The side with less becomes the body of the `if`."""
        if isinstance(edge.target, int) and self._is_inline(node, edge.target):
            return self._shape.size[edge.target]
        return 0.5 if edge.target == after else 0

    def _edge(self, node: int, edge: SsaExit, after: int | None, loop: Loop | None, depth: int) -> list[Item]:
        """Write one edge: its copies, then its target in line or a jump to it."""
        items = self._contents.copies(edge)
        if isinstance(edge.target, FunctionExit):
            return items
        if self._is_inline(node, edge.target):
            return items + self._sequence([edge.target], after, loop, depth)
        return items + self._jump(edge.target, after, loop)

    def _jump(self, target: int, after: int | None, loop: Loop | None) -> list[Item]:
        """Write a jump as a fall-through, a `continue`, a `break`, a `return` or, failing those, a `goto`."""
        if target == after:
            return []
        if loop and target == loop.header:
            loop.is_continued = True
            return [Jump("continue;")]
        if loop and target == loop.after:
            loop.breaks += 1
            return [_BREAK]
        if self._targets(target) == [FunctionExit.EXIT] and self._contents.is_empty(target):
            return self._contents.copies(self._function.blocks[target].exits[0])
        self._labelled.add(target)
        return [Jump(f"goto {self._label(target)};")]

    def _label(self, block: int) -> str:
        """Return a block's label. Before Volta, a block may have a copy for each set of open reconvergence points."""
        address = self._function.blocks[block].address
        copies = self._at_address[address]
        return f"L_{address:x}" + (f"_{copies.index(block)}" if len(copies) > 1 else "")

    @functools.cached_property
    def _at_address(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for node, block in self._function.blocks.items():
            found.setdefault(block.address, []).append(node)
        return found

    def lines(self) -> Iterator[str]:
        return self._lines(self._items, _INDENT)

    def _shown(self, items: list[Item]) -> list[Item]:
        """Return the items without the labels that no `goto` uses."""
        return [item for item in items if not isinstance(item, BlockLabel) or item.block in self._labelled]

    def _lines(self, items: list[Item], indent: str) -> Iterator[str]:
        for item in self._shown(items):
            if isinstance(item, BlockLabel):
                yield f"{indent.removeprefix(_INDENT)}{self._label(item.block)}:;"
            elif isinstance(item, If):
                yield from self._if(item, indent)
            elif isinstance(item, Loop):
                yield from self._loop(item, indent)
            else:
                yield indent + (item if isinstance(item, str) else item.text)

    def _if(self, item: If, indent: str, opening: str = "if") -> Iterator[str]:
        """Write an `if`, on one line if it has a single statement, and with `else if` for a nested one."""
        yes = self._shown(item.yes)
        no = self._shown(item.no)
        test = item.test
        if not yes:
            test, yes, no = test.opposite, no, yes
        if len(yes) == 1 and isinstance(yes[0], str | Jump) and not no and opening == "if":
            yield f"{indent}if ({test.holds}) {next(self._lines(yes, ''))}"
        elif yes:
            yield f"{indent}{opening} ({test.holds}) {{"
            yield from self._lines(yes, indent + _INDENT)
            if len(no) == 1 and isinstance(no[0], If) and self._shown(no[0].yes + no[0].no):
                yield from self._if(no[0], indent, "} else if")
                return
            yield from [f"{indent}}} else {{", *self._lines(no, indent + _INDENT)] if no else []
            yield f"{indent}}}"

    def _loop(self, loop: Loop, indent: str) -> Iterator[str]:
        """Write a loop, as `do ... while` if it ends with a conditional `break`, and otherwise as `while (true)`."""
        body = self._shown(loop.body)
        last = body[-1] if body else None
        ends = isinstance(last, If) and last.yes[-1:] == [_BREAK] and not self._shown(last.no) and not loop.is_continued
        if ends and isinstance(last, If) and (len(last.yes) == 1 or loop.breaks == 1 and _is_flat(last.yes[:-1])):
            yield from (f"{indent}do {{", *self._lines(body[:-1], indent + _INDENT))
            yield f"{indent}}} while ({last.test.fails});"
            yield from self._lines(last.yes[:-1], indent)
        else:
            yield from (f"{indent}while (true) {{", *self._lines(body, indent + _INDENT), f"{indent}}}")


def _is_flat(items: list[Item]) -> bool:
    return all(isinstance(item, str) for item in items)


def _falls_through(items: list[Item]) -> bool:
    """Whether control can fall through the end of some items."""
    return not items or not isinstance(items[-1], Jump)


def _if_else(test: BranchTest, yes: list[Item], no: list[Item]) -> list[Item]:
    """Build an `if` with two sides. If the second side cannot fall through, it comes first and needs no `else`."""
    return [If(test, yes, no)] if _falls_through(no) else [If(test.opposite, no), *yes]
