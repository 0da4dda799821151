"""Write what has been learnt of a pattern as a template."""

import collections
import functools
import itertools

from tools.generate._encodings.groups import Bit, ValueClass
from warplens.encoding.fields import Bits
from warplens.encoding.templates import ALIAS, INVALID


def template(model, compiled):
    """Return a model's template. Where a text has two encodings, the commoner among `compiled` is the one written."""
    writer = _Writer(model.base, compiled)
    pieces = []
    position = 0
    for group in model.in_order():
        pieces += [*model.shape[position : group.start], *writer.tree(group, {})]
        position = group.end
    pieces += model.shape[position:]
    for group in model.groups:
        if group.start is None:  # It prints nothing, but may rule values out.
            pieces += writer.tree(group, {})
    return _text(pieces)


class _Writer:
    def __init__(self, base, compiled):
        self.base = base
        self.compiled = compiled

    def tree(self, group, settled):
        """Return a group's part of the template, given the classes of some numbers. Tests enclose the choices."""
        classes = (each for each in group.variables if isinstance(each, ValueClass) and each not in settled)
        if (variable := next(classes, None)) is None:
            return self._choices(group, settled)
        branches = [self.tree(group, settled | {variable: value}) for value in range(variable.size)]
        tree = branches[0]
        tested = []
        for value in reversed(range(1, variable.size)):
            member = variable.sample(value, self.base)
            otherwise = next((other for other in reversed(tested) if variable.tests[other - 1].position(member)), 0)
            if branches[value] != branches[otherwise]:
                tested.append(value)
                tree = _slot(f"{variable.bits.text}={variable.tests[value - 1].condition}", [tree, branches[value]])
        return tree

    def _choices(self, group, settled):
        bits = [each for each in group.variables if isinstance(each, Bit)]
        assignments = (
            settled | {bit: value >> at & 1 for at, bit in enumerate(bits)} for value in range(1 << len(bits))
        )
        options = tuple(group.table[tuple(each[variable] for variable in group.variables)] for each in assignments)
        if not any(option is not None for option in options):
            return None
        alike = [word for word in self.compiled if all(each.read(word) == value for each, value in settled.items())]
        pieces = ()
        unprinted = {bit.place for bit in bits}
        for places, factor in _factors(tuple(bit.place for bit in bits), options):
            pieces += self._choice(places, factor, alike) if places else factor[0]
            unprinted -= {*places}
        for place in sorted(unprinted):  # An encoder leaves a bit clear unless it is told otherwise.
            if 2 * sum(word >> place & 1 for word in alike) > len(alike):
                pieces += (f"<{place}:{ALIAS};>",)
        return pieces

    def _choice(self, places, options, alike):
        bits = Bits.at(places)
        seen = collections.Counter(map(bits.read, alike or self.compiled or [self.base]))

        def rarity(value):
            return -seen[value], sum(count * (value ^ other).bit_count() for other, count in seen.items())

        ambiguous = {option for option, count in collections.Counter(options).items() if count > 1} - {None}
        ranked = sorted((value for value, option in enumerate(options) if option in ambiguous), key=rarity)
        written = {options[value]: value for value in reversed(ranked)}
        return _slot(bits.text, options, {*ranked} - {*written.values()})


@functools.cache
def _factors(places, options):
    """Factor a choice into the smallest choices whose texts concatenate to its own, leaving out irrelevant bits."""
    everything = len(options) - 1
    for subset in sorted(range(1, everything + 1), key=int.bit_count):
        first = Bits.at(at for at in range(len(places)) if subset >> at & 1)
        rest = [at for at in range(len(places)) if not subset >> at & 1]
        if split := _split(options, first, Bits.at(rest) if rest else None):
            heads, tails = split
            own = tuple(place for at, place in enumerate(places) if subset >> at & 1)
            head = ((), heads[:1]) if len(set(heads)) == 1 else (own, heads)
            return [head, *(_factors(tuple(places[at] for at in rest), tails) if rest else ())]
    return [((), options)]


def _split(options, first, rest):
    """Each option as a head that depends on some bits and a tail that depends on the rest, if that can be done."""
    if rest is None:
        return options, ()
    reference = next(value for value, option in enumerate(options) if option is not None)
    whole = options[reference]
    for cut in range(len(whole) + 1):
        heads = [options[reference & rest.mask | first.placed(value)] for value in range(first.ones + 1)]
        heads = tuple(head and head[: max(len(head) - len(whole) + cut, 0)] for head in heads)
        tails = (options[reference & first.mask | rest.placed(value)] for value in range(rest.ones + 1))
        tails = tuple(tail and tail[cut:] for tail in tails)
        pairs = ((heads[first.read(value)], tails[rest.read(value)]) for value in range(len(options)))
        joined = (None if head is None or tail is None else head + tail for head, tail in pairs)
        if all(option == each for option, each in zip(options, joined, strict=True)):
            return heads, tails
    return None


def _text(pieces):
    return INVALID if pieces is None else "".join(map(str, pieces))


def _slot(selector, options, aliases=()):
    """Write a slot, with the options' common prefix and suffix outside it."""
    valid = [option for option in options if option is not None]
    start = _shared(valid)
    end = _shared([option[start:][::-1] for option in valid])
    texts = (_text(option and option[start : len(option) - end]) for option in options)
    inner = ";".join(ALIAS * (value in aliases) + text for value, text in enumerate(texts))
    return (*valid[0][:start], f"<{selector}:{inner}>", *valid[0][len(valid[0]) - end :])


def _shared(sequences):
    columns = zip(*sequences, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda column: len(set(column)) == 1, columns))
