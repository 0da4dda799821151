"""Draw the control-flow graph as SVG. Blocks are in layers; long edges run down the right, and loops up the left."""

from collections.abc import Iterator
from html import escape

from warplens.analysis.facts import Facts
from warplens.views.report.markup import place
from warplens.views.terminal import clipped, counted, safe

MOST_BLOCKS = 400
_WIDTH = 168
_HEIGHT = 38
_COLUMN = 184
_LAYER = 66
_CHANNEL = 9


def _channels(spans: list[tuple[int, int]]) -> list[int]:
    """Assign to each edge's span of layers the innermost vertical channel that is free, shortest spans first."""
    taken: list[list[tuple[int, int]]] = []
    chosen = [0] * len(spans)
    for index, (top, bottom) in sorted(enumerate(spans), key=lambda item: item[1][1] - item[1][0]):
        free = (n for n, others in enumerate(taken) if all(bottom < a or top > b for a, b in others))
        chosen[index] = next(free, len(taken))
        if chosen[index] == len(taken):
            taken.append([])
        taken[chosen[index]].append((top, bottom))
    return chosen


def svg(facts: Facts) -> str:
    """Draw the first `MOST_BLOCKS` basic blocks, each as a link to its first instruction."""
    graph = facts.graph
    code = facts.code.instructions
    blocks = sorted(set(graph.blocks))[:MOST_BLOCKS]
    layer = dict.fromkeys((block.start for block in blocks), 0)
    pairs = {
        (a.start, graph.blocks[e.node].start): e.taken
        for a, es in zip(graph.blocks, graph.edges, strict=True)
        for e in es
    }
    edges = sorted(pair for pair in pairs if pair[0] in layer and pair[1] in layer)
    for source, target in edges:
        layer[target] = max(layer[target], layer[source] + 1) if target > source else layer[target]
    rows: dict[int, list[int]] = {}
    for start, depth in layer.items():
        rows.setdefault(depth, []).append(start)
    back = [edge for edge in edges if layer[edge[1]] <= layer[edge[0]]]
    long = [edge for edge in edges if layer[edge[1]] > layer[edge[0]] + 1]
    left = dict(zip(back, _channels([(layer[b], layer[a]) for a, b in back]), strict=True))
    right = dict(zip(long, _channels([(layer[a] + 1, layer[b] - 1) for a, b in long]), strict=True))
    margin = _CHANNEL * (max(left.values(), default=0) + 2)
    inner = _COLUMN * max(map(len, rows.values()))
    x = {
        s: margin + (inner - _COLUMN * len(row)) // 2 + _COLUMN * n + _COLUMN // 2
        for row in rows.values()
        for n, s in enumerate(row)
    }
    y = {start: 20 + _LAYER * depth for start, depth in layer.items()}

    def shapes() -> Iterator[str]:
        for edge in edges:
            a, b = edge
            side = -40 if edge in left else 40 if edge in right else 0
            path = f"M{x[a] + side} {y[a] + _HEIGHT}"
            if side:
                channel = (
                    margin - _CHANNEL * (left[edge] + 1) if edge in left else margin + inner + _CHANNEL * right[edge]
                )
                path += f"v9H{channel}V{y[b] - 13}H{x[b] + side}V{y[b] - 1}"
            else:
                path += f"C{x[a]} {y[b] - 8} {x[b]} {y[a] + _HEIGHT + 4} {x[b]} {y[b] - 1}"
            yield f'<path class="{"taken" if pairs[edge] else "onward"}" d="{path}" marker-end="url(#tip)"/>'
        for block in blocks:
            address = code[block.start].address
            at = f"{x[block.start] - _WIDTH // 2} {y[block.start]}"
            yield (
                f'<a href="{place(address)}" tabindex="-1" data-ends="{address} {code[block.end - 1].address}">'
                f'<g transform="translate({at})">'
                f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="5"/>'
                f'<text x="8" y="15" class="dim">{address:04x}, {counted(len(block.indices), "instruction")}</text>'
                f'<text x="8" y="30">{escape(clipped(safe(code[block.end - 1].text), 23))}</text></g></a>'
            )

    width = margin + inner + _CHANNEL * (max(right.values(), default=0) + 1)
    height = 20 + _LAYER * len(rows)
    opening = f'<svg class="graph" width="{width}" height="{height}" aria-label="Control-flow graph">'
    return f"{opening}{''.join(shapes())}</svg>"
