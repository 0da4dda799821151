"""Find how the rest of an encoding's text depends on its bits, once its numbers are known.

A variable is a bit, or the class of a number's value: zero, a power of two, and so on. Variables whose effects depend
on each other form a group, and every combination in a group is looked up. Groups start small, and are joined wherever
their parts of the text overlap, or a random test shows that they are not independent.
"""

import itertools
import math
import random
from typing import NamedTuple

from tools.generate._encodings.numbers import Underivable, is_number, tokens
from warplens.encoding import fields
from warplens.encoding.fields import NumberField
from warplens.encoding.templates import NEGATIVE, POWER_OF_TWO, ConditionalField

LARGEST_GROUP = 1100
TESTS = 160
FAILURES_AT_ONCE = 8
_SEPARATORS = {" ", ", "}


class Bit(NamedTuple):
    """A variable that is one bit of the word."""

    place: int

    @property
    def mask(self):
        return 1 << self.place

    @property
    def size(self):
        return 2

    def read(self, word):
        return word >> self.place & 1

    def sample(self, value, base, chooser=None):
        return value << self.place


class ValueClass:
    """A variable that is the class of a number's value.

    Class 0 has the values that pass none of the tests. Class n has the values for which test n is the first to pass.
    """

    def __init__(self, number):
        self.number = number
        self.bits = bits = number.bits
        self.mask = bits.mask
        self.place = (bits.mask & -bits.mask).bit_length() - 1
        conditions = []
        if isinstance(number, fields.RegisterField):
            conditions = [hex(value) for value in sorted({bits.ones, bits.ones - number.bias})]
        if number.kind in ("signed", "unsigned"):
            specials = (0, 1, 0xFF, 0x10000, bits.ones, 1 << bits.width - 1) if bits.width == 32 else (0, bits.ones)
            conditions = [*map(hex, specials), *[POWER_OF_TWO] * (bits.width == 32), NEGATIVE]
        self.tests = [ConditionalField(bits, condition, []) for condition in conditions]
        self.size = len(self.tests) + 1

    def read(self, word):
        return next((value for value, test in enumerate(self.tests, 1) if test.position(word)), 0)

    def is_one_value(self, value):
        return value > 0 and self.tests[value - 1].value is not None

    def sample(self, value, base, chooser=None):
        """Return a value of the given class, in place: the nearest to the base word's, or a random one."""
        if self.is_one_value(value):
            return self.bits.placed(self.tests[value - 1].value)
        sign = 1 << self.bits.width - 1
        candidates = [self.bits.read(base), self.bits.read(base) | sign, 8] if chooser is None else self._any(chooser)
        for word in map(self.bits.placed, candidates):
            if self.read(word) == value:
                return word
        raise Underivable(f"the value of {self.number} is not ordinary")

    def _any(self, chooser):
        """Yield random values with runs of equal bits, as infinities and small integers of either sign have."""
        while True:
            width = self.bits.width
            noise = chooser.getrandbits(width)
            run = chooser.randrange(width)
            yield chooser.choice((noise, noise >> run, ~(noise >> run), 1 << run, -1 << run)) & self.bits.ones


class Group:
    """Variables whose effects on the text depend on each other.

    For each combination of their values, `table` has the tokens that replace the base word's from `start` to `end`.
    """

    def __init__(self, variables):
        self.variables = sorted(variables, key=lambda variable: variable.place)
        self.mask = sum(variable.mask for variable in variables)
        self.size = math.prod(variable.size for variable in variables)
        self.table = {}
        self.start = self.end = None
        self.rank = 0

    def read(self, word):
        return tuple(variable.read(word) for variable in self.variables)

    def sample(self, values, base, chooser=None):
        pairs = zip(self.variables, values, strict=True)
        return sum(variable.sample(value, base, chooser) for variable, value in pairs)

    def valid(self):
        return [values for values, entry in self.table.items() if entry is not None]


def edit(old, new):
    """Return how many tokens two texts share at their start, and how many more they share at their end."""
    most = min(len(old), len(new))
    start = next((at for at in range(most) if old[at] != new[at]), most)
    end = next((at for at in range(most - start) if old[-1 - at] != new[-1 - at]), most - start)
    return start, end


def _is_wide(span):
    """Return whether some tokens include a number and run over more than one operand."""
    return any(isinstance(token, NumberField) for token in span) and any(token in _SEPARATORS for token in span)


def _literal_numbers(shape):
    return sum(isinstance(token, str) and not token.endswith("Z") and bool(is_number(token)) for token in shape)


class PatternModel:
    """How the text of one pattern depends on its bits, as learnt by varying a base word.

    `neighbours` collects the variations that need patterns of their own.
    """

    def __init__(self, prober, base, text, numbers):
        self.prober = prober
        self.base = base
        self.numbers = numbers
        self.classes = list({number.bits.mask: ValueClass(number) for number in numbers}.values())
        self.shape = self._shape(base, text)
        self.opcode = self.shape.index(" ") + 1 if self.shape[0] == "@" else 0
        self.groups = []
        self.neighbours = []
        self.chooser = random.Random(base)

    def _shape(self, word, text):
        """Return a text's tokens, with each number replaced by its field."""
        shape = tokens(text)
        position = 0
        for number in self.numbers:
            printed = number.render(word, 0)
            if printed in shape[position:]:
                position = shape.index(printed, position)
                shape[position] = number
        return shape

    def _entry(self, word, text):
        """Return a variation's tokens, or None if it is illegal or differs too much to share the pattern."""
        if text is None:
            return None
        shape = self._shape(word, text)
        start, end = edit(self.shape, shape)
        old = self.shape[start : len(self.shape) - end]
        new = shape[start : len(shape) - end]
        implied = [each.mask for each in self.classes if each.is_one_value(each.read(word))]
        loses_number = any(number.bits.mask not in implied for number in self.numbers if number not in shape)
        gains_number = _literal_numbers(new) > _literal_numbers(old)
        gains_operand = not implied and sum(token in ("RZ", "URZ") for token in new) > 0 and "RZ" not in old
        is_renamed = start <= self.opcode < len(self.shape) - end and self.shape[self.opcode] not in new
        if loses_number or gains_number or gains_operand or is_renamed or _is_wide(old) and _SEPARATORS & {*new}:
            self.neighbours.append(word)
            return None
        return shape

    def _word(self, group, values):
        return self.base & ~group.mask | group.sample(values, self.base)

    def _look_up(self, groups):
        """Ask for every combination of each group's values, and fill the groups' tables."""
        combinations = [list(itertools.product(*(range(each.size) for each in group.variables))) for group in groups]
        words = [self._word(group, values) for group, all in zip(groups, combinations, strict=True) for values in all]
        shapes = map(self._entry, words, (yield from self.prober.texts(words)))
        for group, all in zip(groups, combinations, strict=True):
            self._tabulate(group, {values: next(shapes) for values in all})

    def _tabulate(self, group, shapes):
        """Find the range of tokens that a group changes, and store that range for each combination."""
        edits = [edit(self.shape, shape) for shape in shapes.values() if shape and shape != self.shape]
        if not edits:
            group.start = group.end = None
            group.table = {values: shape and () for values, shape in shapes.items()}
            return
        start = min(start for start, _ in edits)
        kept = min(end for _, end in edits)
        group.start, group.end = start, len(self.shape) - kept
        group.table = {values: shape and tuple(shape[start : len(shape) - kept]) for values, shape in shapes.items()}

    def learn(self, flips, examples):
        """Join groups until the model predicts nvdisasm's text for `examples` and for random words.

        `flips` has the text after flipping each bit that is not part of a number.
        """
        # A flip to an unnamed value shows as well as any other which part of the text the bit belongs to.
        words = {place: self.base ^ 1 << place for place in flips}
        flipped = {place: self._entry(word, self.prober.printed(word)) for place, word in words.items()}
        singles = [Group([Bit(place)]) for place, shape in flipped.items() if shape not in (None, self.shape)]
        for group in singles:
            (place,) = group.variables[0]
            now = self.base >> place & 1
            self._tabulate(group, {(now,): self.shape, (1 - now,): flipped[place]})
        idle = {place for place, word in words.items() if not self.prober.printed(word) or flipped[place] == self.shape}
        self.groups = [*self._first_groups(singles, idle), *(Group([each]) for each in self.classes)]
        yield from self._look_up(self.groups)
        for _ in range(40):
            yield from self._join(self._overlapping())
            if not self._overlapping():
                yield from self._order()
                dependent = yield from self._test(examples)
                if not dependent:
                    return
                yield from self._join(dependent)
        raise Underivable("its groups do not settle")

    def _first_groups(self, singles, idle):
        """Yield a first guess at the groups.

        Bits are grouped if they change the same tokens, or if they are adjacent and insert text at the same place. An
        adjacent bit whose own flip gives an unused value joins them.
        """
        runs = []
        for group in singles:
            place = group.variables[0].place
            last = runs[-1][-1] if runs else None
            gap = set(range(last.variables[0].place + 1, place)) if last else set()
            is_same_place = last and (_overlap(last, group) or (last.start, last.end) == (group.start, group.end))
            if is_same_place and len(gap) < 3 and gap <= idle and len(runs[-1]) < 8:
                runs[-1].append(group)
            else:
                runs.append([group])
        fields = []
        for run in runs:
            twin = next((other for other in fields if _overlap(other[0], run[0]) and len(other + run) < 9), None)
            if twin:
                twin += run
            else:
                fields.append(run)
        for run in fields:
            places = [group.variables[0].place for group in run]
            first, last = places[0], places[-1]
            places += [place for place in range(first, last) if place in idle and {place - 1, place + 1} & {*places}][
                :2
            ]
            for beside in (last + 1, last + 2, first - 1, first - 2):
                if beside in idle and {beside - 1, beside + 1} & {*places} and len(places) < 6 and 16 <= first < 102:
                    places.append(beside)
            idle = idle - {*places}
            yield Group([Bit(place) for place in places])

    def _overlapping(self):
        shown = [group for group in self.groups if group.start is not None]
        return [pair for pair in itertools.combinations(shown, 2) if _overlap(*pair)]

    def _join(self, sets):
        """Merge each set of groups. If the result would be too large, freeze the least valuable member instead."""
        joined = []
        for members in sets:
            if any(member not in self.groups for member in members):
                continue
            union = Group([each for member in members for each in self._significant_variables(member)])
            shown = [member for member in members if member.start is not None]
            span = self.shape[min(each.start for each in shown) : max(each.end for each in shown)] if shown else []
            if union.size > LARGEST_GROUP or _is_wide(span):
                self._freeze(min(members, key=self._freezing_cost))
            else:
                self.groups = [group for group in self.groups if group not in members]
                joined.append(union)
        yield from self._look_up(joined)
        self.groups += joined

    def _significant_variables(self, group):
        """Return a group's variables, without the bits whose other value never gives a new text."""
        variables = list(group.variables)
        base = group.read(self.base)
        entries = {values: entry for values, entry in group.table.items() if entry is not None}
        for position, variable in reversed(list(enumerate(group.variables))):
            kept = {values: entry for values, entry in entries.items() if values[position] == base[position]}
            if isinstance(variable, Bit) and {*entries.values()} <= {*kept.values()}:
                variables.remove(variable)
                entries = kept
        return variables

    def trim(self):
        """Remove the insignificant bits from every group. They keep the base word's values."""
        for position, group in enumerate(self.groups):
            trimmed = Group(self._significant_variables(group))
            trimmed.start, trimmed.end, trimmed.rank = group.start, group.end, group.rank
            for values in itertools.product(*(range(each.size) for each in trimmed.variables)):
                trimmed.table[values] = group.table[group.read(self._word(trimmed, values))]
            self.groups[position] = trimmed

    def _freezing_cost(self, group):
        count = len(group.valid())
        is_guard = group.mask >> 12 & 1
        return count == 1, is_guard, any(isinstance(each, ValueClass) for each in group.variables), count

    def _freeze(self, group):
        """Allow a group only the base word's values. Its other values become neighbours."""
        base = group.read(self.base)
        self.neighbours += [self._word(group, values) for values in group.valid() if values != base]
        self._tabulate(group, {values: self.shape if values == base else None for values in group.table})

    def _order(self):
        """Order the groups that insert text at the same place, by trying them in pairs."""
        adding = [group for group in self.groups if group.start is not None and group.start == group.end]
        pairs = [pair for pair in itertools.combinations(adding, 2) if pair[0].start == pair[1].start]
        chosen = {group: next(values for values, entry in group.table.items() if entry) for group in adding}
        words = [self._word(a, chosen[a]) & ~b.mask | b.sample(chosen[b], self.base) for a, b in pairs]
        for group in adding:
            group.rank = 0
        for (a, b), word, text in zip(pairs, words, (yield from self.prober.texts(words)), strict=True):
            in_order = [*self.shape[: a.start], *a.table[chosen[a]], *b.table[chosen[b]], *self.shape[a.start :]]
            later = b if text and self._shape(word, text) == in_order else a
            later.rank += 1

    def in_order(self):
        shown = (group for group in self.groups if group.start is not None)
        return sorted(shown, key=lambda group: (group.start, group.end, group.rank))

    def _predictor(self):
        """Return a function that gives the model's text for a word, or None for a word outside the pattern."""
        shown = self.in_order()
        unseen = [group for group in self.groups if group.start is None]
        free = sum(group.mask for group in self.groups)

        def predict(word):
            if (word ^ self.base) & ~free or any(group.table[group.read(word)] is None for group in unseen):
                return None
            shape = []
            position = 0
            for group in shown:
                if (entry := group.table[group.read(word)]) is None:
                    return None
                shape += [*self.shape[position : group.start], *entry]
                position = group.end
            shape += self.shape[position:]
            return "".join(token if isinstance(token, str) else token.render(word, 0) for token in shape)

        return predict

    def _random_words(self):
        """Yield test words: each integer alone at its likeliest default values, and then random combinations."""
        for bits in (each.bits for each in self.classes if isinstance(each.number, fields.IntegerField)):
            values = {*range(33), *((1 << width) - 1 for width in range(bits.width))}
            yield from (self.base & ~bits.mask | bits.placed(value) for value in sorted(values))
        valid = {group: group.valid() for group in self.groups}
        for _ in range(TESTS):
            word = self.base
            share = self.chooser.choice((0.3, 0.6, 1))
            for group in self.groups:
                if isinstance(group.variables[0], ValueClass) or self.chooser.random() < share:
                    values = self.chooser.choice(valid[group])
                    word = word & ~group.mask | group.sample(values, self.base, self.chooser)
            yield word

    def _test(self, examples):
        """Test the model's predictions, and return the sets of groups that turn out to depend on each other."""
        self.trim()
        self.groups = [group for group in self.groups if group.variables]
        predict = self._predictor()
        predicted = {word: text for word in (*examples, *self._random_words()) if (text := predict(word))}
        texts = yield from self.prober.texts(list(predicted))
        failures = [word for word, text in zip(predicted, texts, strict=True) if text != predicted[word]]
        failures = sorted(failures, key=lambda word: len(self._changed(word)))[:FAILURES_AT_ONCE]
        while failures:
            resets = [(word, group) for word in failures for group in self._changed(word)]
            words = [word & ~group.mask | self.base & group.mask for word, group in resets]
            texts = yield from self.prober.texts(words)
            needed = {word: [] for word in failures}
            smaller = {}
            for (word, group), reset, text in zip(resets, words, texts, strict=True):
                if text == predict(reset):
                    needed[word].append(group)
                else:
                    smaller[word] = reset
            if dependent := sorted((groups for groups in needed.values() if len(groups) > 1), key=len):
                return self._disjoint(dependent)
            if not smaller:
                raise Underivable(f"{failures[0]:#x} is not `{predict(failures[0])}`")
            failures = list(smaller.values())
        return []

    @staticmethod
    def _disjoint(sets):
        taken = set()
        kept = []
        for members in sets:
            if taken.isdisjoint(members):
                taken.update(members)
                kept.append(members)
        return kept

    def _changed(self, word):
        return [group for group in self.groups if (word ^ self.base) & group.mask]

    def samples(self):
        """Return words that together use every entry of every group."""
        return [self._word(group, values) for group in self.groups for values in group.valid()]

    def excluding(self, word):
        """Return the numbers whose special values put a word outside the pattern."""
        groups = (group for group in self.groups if group.table[group.read(word)] is None)
        return [each for group in groups for each in group.variables if each in self.classes and each.read(word)]


def _overlap(first, second):
    return first.start < second.end and second.start < first.end
