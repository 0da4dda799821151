"""The context-sensitive control-flow graph: the paths that a lane can take through a kernel.

A node is a basic block in a context. The context is the stack of open calls and, before Volta, of pending reconvergence
points. So a return leads only to its own caller, and a `SYNC` only to the target of its own `SSY`.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from warplens.analysis.cfg.flow import BasicBlock, Flow, departures, has_action, may_go_on, transfers
from warplens.analysis.cfg.guards import Guard, agreed_on, ruled_out_by, tested_by
from warplens.analysis.solver import predecessors, reachable, solve
from warplens.ir.effects import Action, Branch, Control, Semantics, Token
from warplens.ir.nodes import is_constant

_S = TypeVar("_S")
_Context = tuple[tuple[Token, int | None], ...]
_GROWTH = 4
_ALLOWANCE = 20_000


class Edge(NamedTuple):
    """An edge to `node`. It is `taken` if a transfer of control causes it, and otherwise it falls through.

    An `opaque` edge passes through code that is missing from the input. The guards in `ruled_out` are false in every
    lane that follows the edge.
    """

    node: int
    taken: bool = False
    opaque: bool = False
    ruled_out: frozenset[Guard] = frozenset()


class _TooLarge(Exception):
    """Giving each call its own copy of the callee would make the graph too large."""


class ControlFlowGraph:
    """A kernel's control-flow graph. `blocks` and `edges` are indexed by node.

    `roots` are the nodes that no known code leads to. `open_ends` are those that lead to code missing from the input.
    """

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        try:
            self._build(follow_calls=True)
        except _TooLarge:
            self._build(follow_calls=False)

    def _build(self, follow_calls: bool) -> None:
        """Build the graph. With `follow_calls`, each call site gets its own copy of the callee."""
        self.blocks: list[BasicBlock] = []
        self.edges: list[list[Edge]] = []
        self.roots: list[int] = []
        self.open_ends: set[int] = set()
        self._follow_calls = follow_calls
        self._numbers: dict[tuple[int, _Context], int] = {}
        self._contexts: list[_Context] = []
        self._reached: set[int] = set()
        self._budget = _GROWTH * len(self.flow.meanings) + _ALLOWANCE
        for block in self.flow.blocks:
            if block.start not in self._reached and (not block.start or not self._is_padding(block)):
                self.roots.append(self._node(block.start, ()))
                while len(self.edges) < len(self.blocks):
                    self.edges.append(list(dict.fromkeys(self._edges(len(self.edges)))))

    def _is_padding(self, block: BasicBlock) -> bool:
        """Whether a block is padding after the last `EXIT`: instructions that do nothing or branch to themselves."""

        def idle(index: int) -> bool:
            meaning = self.flow.meanings[index]
            return isinstance(meaning, Semantics) and all(
                isinstance(e, Branch) and self.flow.code.index_at.get(e.target) == index for e in meaning.effects
            )

        return all(map(idle, block.indices))

    def _node(self, start: int, context: _Context) -> int:
        """Return the node for a block in a context, and create it if it is new."""
        if self._budget < 0:
            if self._follow_calls:
                raise _TooLarge
            context = ()
        if (start, context) not in self._numbers:
            self._numbers[start, context] = len(self.blocks)
            self.blocks.append(self.flow.blocks[self.flow.block_number(start)])
            self._contexts.append(context)
            self._reached.add(start)
            self._budget -= len(self.blocks[-1].indices)
        return self._numbers[start, context]

    def _edges(self, node: int) -> Iterator[Edge]:
        """Yield the edges out of a node, creating the nodes that they lead to."""
        code = self.flow.code
        last = self.blocks[node].end - 1
        context = self._contexts[node]
        following = last + 1 if last + 1 < len(code.instructions) else None
        for transfer in transfers(self.flow.meanings[last]):
            if is_constant(transfer.when, 0):
                continue
            if isinstance(transfer, Control) and transfer.action is Action.PUSH:
                target = following if transfer.target is None else code.index_at.get(transfer.target)
                context = _pushed(context, Token(transfer.scalars[0].detail), target)
            else:
                yield from self._taken(node, transfer, following, context)
        if may_go_on(self.flow.meanings[last]):
            if not code.follows_on(last):
                self.open_ends.add(node)
            if following is not None:
                tests = (self._tested(transfer, last) for transfer in departures(self.flow.meanings[last]))
                ruled_out = frozenset(guard for guard in tests if guard)
                yield Edge(self._node(following, context), opaque=not code.follows_on(last), ruled_out=ruled_out)

    def _tested(self, transfer: Branch | Control, index: int) -> Guard | None:
        """Return the guard that is false in the lanes which do not take a transfer, if one is known.

        If a loop repeats only when all lanes would, its lanes are assumed to agree. A forward branch of that kind gets
        no such assumption, because compilers use it to skip guarded code that no lane needs.
        """
        is_loop = isinstance(transfer, Branch) and transfer.target <= self.flow.code.instructions[index].address
        return tested_by(transfer.when) or (agreed_on(transfer.when) if is_loop else None)

    def _taken(self, node: int, transfer: Branch | Control, following: int | None, context: _Context) -> Iterator[Edge]:
        """Yield the edges of the lanes that take a transfer."""
        for place, inner, opaque in self._destinations(transfer, self.blocks[node].end - 1, following, context):
            if place is None or opaque:
                self.open_ends.add(node)
            if place is not None:
                yield Edge(self._node(place, inner), taken=True, opaque=opaque, ruled_out=ruled_out_by(transfer.when))

    def _destinations(
        self, transfer: Branch | Control, index: int, following: int | None, context: _Context
    ) -> list[tuple[int | None, _Context, bool]]:
        """List a transfer's targets: for each, its index or None, its context, and whether the edge is opaque."""
        code = self.flow.code
        stacked = not code.arch.independent_threads
        # A call that is not followed returns from code that the graph does not have.
        unseen_call = [(*_popped(context, Token.RETURN), True) if stacked else (following, context, True)]
        if isinstance(transfer, Branch):
            target = code.index_at.get(transfer.target)
            if not self.enters_function(transfer):
                return [(target, context, False)]
            if target is None or not self._follow_calls:
                return unseen_call
            return [(target, context if stacked else _pushed(context, Token.RETURN, following), False)]
        if transfer.action in (Action.POP, Action.RETURN):
            token = Token(transfer.scalars[0].detail) if transfer.action is Action.POP else Token.RETURN
            return [(*_popped(context, token), False)]
        if transfer.action is Action.JUMP and code.instructions[index].targets:
            return [(code.index_at.get(target), context, False) for target in code.instructions[index].targets]
        if (
            transfer.action is Action.CALL
            or transfer.action is Action.JUMP
            and context[-1:]
            and context[-1][0] is Token.RETURN
            and stacked
        ):
            return unseen_call
        return [(None, context, False)] if transfer.action is Action.JUMP else []

    @functools.cached_property
    def _returning(self) -> set[int]:
        """The starts of the blocks from which a return can be reached."""
        flow = self.flow
        successors = [list(map(flow.block_number, flow.successors(block, into_calls=False))) for block in flow.blocks]
        returns = (n for n, block in enumerate(flow.blocks) if has_action(flow.meanings[block.end - 1], Action.RETURN))
        return {flow.blocks[number].start for number in reachable(returns, predecessors(successors).__getitem__)}

    @functools.cached_property
    def order(self) -> list[int]:
        """Each node's rank in address order, with a called function ranked at its call site."""

        def place(node: int) -> tuple[float, ...]:
            return (*(call + 0.5 for call in self.open_calls(node)), self.blocks[node].start)

        ranks = [0] * len(self.blocks)
        for rank, node in enumerate(sorted(range(len(self.blocks)), key=place)):
            ranks[node] = rank
        return ranks

    def forward(
        self,
        start: Callable[[int], _S],
        transfer: Callable[[int, _S], _S],
        along: Callable[[Edge, _S], _S],
        join: Callable[[_S, _S], _S | None],
    ) -> dict[int, _S]:
        """Solve a forward dataflow problem on this graph, and return the state at the start of each node.

        `start` gives a root's state, `transfer` carries a state through a node, and `along` carries it over an edge.
        `join` is as for `solver.solve`.
        """

        def propagate(node: int, before: _S) -> list[tuple[int, _S]]:
            after = transfer(node, before)
            return [(edge.node, along(edge, after)) for edge in self.edges[node]]

        return solve({root: start(root) for root in self.roots}, propagate, join, self.order.__getitem__)

    def successors(self, node: int) -> list[int]:
        return [edge.node for edge in self.edges[node]]

    @functools.cached_property
    def predecessors(self) -> list[list[int]]:
        return predecessors([self.successors(node) for node in range(len(self.blocks))])

    def loop_of(self, node: int) -> set[int]:
        """Return the nodes of all the cycles through a node."""
        before = self.predecessors
        return reachable(self.successors(node), self.successors) & reachable(before[node], before.__getitem__)

    def open_calls(self, node: int) -> tuple[int, ...]:
        """Return the indices of the calls that have not returned at a node, the outermost first."""
        return tuple(site - 1 for token, site in self._contexts[node] if token is Token.RETURN and site)

    def call_depth(self, node: int) -> int:
        return sum(token is Token.RETURN for token, _ in self._contexts[node])

    def enters_function(self, transfer: Branch) -> bool:
        """Whether a branch really calls a function. Compilers also use `CALL` as a plain far branch."""
        target = self.flow.code.index_at.get(transfer.target)
        stacked = not self.flow.code.arch.independent_threads
        return transfer.is_call and (target is None or stacked or target in self._returning)

    def after_call(self, node: int) -> int | None:
        """Return the node that the call at the end of `node` returns to, or None if it never returns."""
        return self._numbers.get((self.blocks[node].end, self._contexts[node]))

    def is_entry(self, root: int) -> bool:
        """Whether a root is the kernel's entry, where no register has a value yet."""
        return root == 0 and self.flow.code.has_entry


def _pushed(context: _Context, token: Token, target: int | None) -> _Context:
    """Push an entry on a context. A recursive call, or a push in a loop, returns to the context of its first time."""
    entry = (token, target)
    return context[: context.index(entry) + 1] if entry in context else (*context, entry)


def _popped(context: _Context, token: Token) -> tuple[int | None, _Context]:
    """Pop a context down to its latest entry of one kind. Return that entry's target and the remaining context."""
    for depth in reversed(range(len(context))):
        if context[depth][0] is token:
            return context[depth][1], context[:depth]
    return None, ()
