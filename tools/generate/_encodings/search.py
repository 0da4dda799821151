"""Find the patterns of one opcode: first those that compiled code has, then the ones around them."""

import collections
import itertools
import re
from typing import NamedTuple

import numpy as np

from harness.oracle import PLAIN_CONTROL, Transcript, WaitlessTranscript, together
from tools.generate._encodings import numbers, writing
from tools.generate._encodings.groups import PatternModel
from tools.generate._encodings.numbers import PLACES, Prober, Underivable, mask_of
from warplens.encoding import fields, templates
from warplens.encoding.fields import Bits
from warplens.encoding.patterns import CONTROL_SHIFT, OPCODE, REUSE, Pattern

EXAMPLES = 100
SEEDS_AT_ONCE = 16
MOST_VARIATIONS = 40
"""The most patterns to learn for an opcode beyond the compiled ones. Only textures and tensor copies have more."""
_EVERYTHING = (1 << 128) - 1
_OPERANDS = (1 << 72) - (1 << 16)  # A variation that has one operand less still has its bits, which are cleared.
_SHOWS_DESCRIPTOR = 1 << 101
_SCOREBOARDS = {"w": 7 << CONTROL_SHIFT + 5, "r": 7 << CONTROL_SHIFT + 8}
_PARSER = templates.TemplateParser(str)


class LearntPattern(NamedTuple):
    """A pattern with the words that it was learnt from. `modes` masks the fixed bits that change the text."""

    pattern: Pattern
    base: int
    modes: int
    neighbours: list[int]
    samples: list[int]

    def is_equivalent(self, word):
        """Return whether a word differs from one of the pattern's only in bits that the text ignores."""
        ignored = self.pattern.fixed & ~self.modes
        return self.pattern.render(word & ~ignored | self.base & ignored, 0) is not None


def _masked(words, mask):
    return words["low"] & np.uint64(mask & (1 << 64) - 1), words["high"] & np.uint64(mask >> 64 & (1 << 64) - 1)


def _equal(words, mask, value):
    low, high = _masked(words, mask)
    return (low == np.uint64(value & mask & (1 << 64) - 1)) & (high == np.uint64((value & mask) >> 64))


def _kinds(words, mask, number_masks=()):
    """Group words by their masked bits; return an example of each group, and each word's group number.

    A number counts only as zero, all ones, negative or other.
    """
    low, high = _masked(words, mask)
    key = low * np.uint64(0x9E3779B97F4A7C15) + high
    for field in number_masks:
        sign = 1 << field.bit_length() - 1
        for special in (_equal(words, field, 0), _equal(words, field, field), _equal(words, sign, sign)):
            key = key * np.uint64(3) + special
    _, first, kind = np.unique(key, return_index=True, return_inverse=True)
    return [low | high << 64 for low, high in words[first].tolist()], kind


class Search:
    """The search for one opcode's patterns. `run` is an inquiry, which leaves its result in `patterns`."""

    def __init__(self, compiled, seeds):
        self.compiled = compiled
        self.seeds = seeds
        self.transcript = Transcript()
        self.found = []
        self.failures = []
        self.patterns = []

    def run(self):
        tried = set()
        uncovered = self.compiled
        waiting = list(self.seeds)
        variations = 0
        while True:
            seeds = [] if variations else self._compiled_seeds(uncovered, tried)
            if not seeds:
                seeds = self._variations(waiting, tried)[: MOST_VARIATIONS - variations]
                variations += len(seeds)
            if not seeds:
                break
            tried.update(seeds)
            inquiries = [self._learn(seed, is_compiled=not variations) for seed in seeds]
            for learnt in filter(None, (yield from together(inquiries))):
                covered = self._covered(learnt.pattern, uncovered)
                if covered.any() or not all(map(self._is_known, learnt.samples)):
                    self.found.append(learnt)
                    waiting += learnt.neighbours
                    uncovered = uncovered[~covered]
        self.patterns = self._ranked()

    def _ranked(self):
        """Return the patterns, the most used in compiled code first, without those that others make redundant."""
        kept = list(self.found)
        covers = {each.pattern: self._covered(each.pattern, self.compiled) for each in kept}
        for each in sorted(self.found, key=lambda each: len(each.samples)):
            for other in (other.pattern for other in kept if other is not each):
                has_its_uses = not (covers[each.pattern] & ~covers[other]).any()
                if has_its_uses and all(other.render(word, 0) for word in each.samples):
                    kept.remove(each)
                    break
        uses = collections.Counter({each.pattern: int(covers[each.pattern].sum()) for each in kept})
        for pattern, count in uses.items():
            pattern.flags = "c" * bool(count) + pattern.flags
        return [pattern for pattern, _ in uses.most_common()]

    def _is_known(self, word):
        return any(each.is_equivalent(word) for each in self.found)

    def _compiled_seeds(self, uncovered, tried):
        """Return the commonest kinds of uncovered word, as far as the patterns so far tell kinds apart."""
        fixed = OPCODE
        for each in self.found:
            fixed |= each.pattern.fixed
        words, kind = _kinds(uncovered, fixed)
        commonest = (words[position] for position in np.argsort(-np.bincount(kind), kind="stable"))
        seeds = [word for word in commonest if word not in tried][:SEEDS_AT_ONCE]
        return seeds if len(tried) < 8 * SEEDS_AT_ONCE else []

    def _variations(self, waiting, tried):
        """Return one waiting word of each kind that has no pattern yet."""
        modes = 0
        for each in self.found:
            modes |= each.modes
        waiting[:] = [word for word in dict.fromkeys(waiting) if word not in tried and not self._is_known(word)]
        return list({word & modes: word for word in reversed(waiting)}.values())[::-1][:SEEDS_AT_ONCE]

    def _covered(self, pattern, words):
        """Return a boolean array that says which of the words a pattern decodes."""
        number_masks = {
            slot.bits.mask for slot in templates.slots(pattern.template) if isinstance(slot, fields.NumberField)
        }
        covered = _equal(words, pattern.fixed, pattern.bits)
        examples, kind = _kinds(words[covered], _EVERYTHING & ~sum(number_masks), number_masks)
        covered[covered] = np.array([pattern.render(word, 0) is not None for word in examples], bool)[kind]
        return covered

    def _learn(self, seed, is_compiled):
        try:
            return (yield from self._derive(seed, is_compiled))
        except Underivable as reason:
            self.failures.append(f"{seed:#x} `{self.transcript[seed].printed}`: {reason}")
            return None

    def _derive(self, seed, is_compiled):
        """Learn the pattern around a seed word, or return None if neither it nor a neighbour is legal."""
        near = [seed ^ 1 << place for place in PLACES]
        transcript = self.transcript
        here, there, *flips = yield from transcript.ask([seed, seed | PLAIN_CONTROL, *near])
        if here.printed is None:
            transcript = WaitlessTranscript(self.transcript)
            here, there, *flips = yield from transcript.ask([seed, seed | PLAIN_CONTROL, *near])
        if here.text is None:
            repaired = [word for word, reply in zip(near, flips, strict=True) if reply.text and here.printed]
            return (yield from self._derive(repaired[0], is_compiled=False)) if repaired else None
        prober = Prober(transcript, is_relative=here.text != there.text)
        pinned = 0
        while True:
            places = [place for place in PLACES if not pinned >> place & 1]
            base, found = yield from numbers.find(prober, seed, places)
            in_numbers = sum({number.bits.mask for number in found})
            text, flips = yield from prober.flips(base, [place for place in places if not in_numbers >> place & 1])
            model = PatternModel(prober, base, text, found)
            yield from model.learn(flips, self._examples(model, flips, text))
            if not (special := model.excluding(seed)):
                break
            pinned |= special[0].mask  # The seed's own value of that number becomes part of the pattern.
        ignored = mask_of(place for place, flipped in flips.items() if flipped == text)
        descriptor = yield from self._descriptor(prober, base, text, ignored)
        flags = yield from self._scoreboards(prober, base, text)
        flags += "n" * isinstance(transcript, WaitlessTranscript)
        hints = yield from self._hints(prober, base, text, ignored)
        template = writing.template(model, self._matching_words(model)) + hints + str(descriptor or "")
        pattern = Pattern(base, flags, template, _PARSER)
        pattern.bits &= pattern.fixed
        if not is_compiled and (stray_bits := ignored & pattern.bits & _OPERANDS):
            return (yield from self._derive(seed & ~stray_bits, is_compiled=True))
        return LearntPattern(pattern, base, pattern.fixed & ~ignored, model.neighbours, model.samples())

    def _matching_words(self, model):
        """Return a sample of the compiled words that have the model's fixed bits."""
        free = sum(group.mask for group in model.groups)
        words = self.compiled[_equal(self.compiled, _EVERYTHING & ~free, model.base)]
        kinds, _ = _kinds(
            words, free & ~sum(each.mask for each in model.classes), [each.mask for each in model.classes]
        )
        return kinds[:: len(kinds) // 2000 + 1]

    def _examples(self, model, flips, text):
        """Return compiled words of every kind that may belong to the pattern."""
        masks = [each.mask for each in model.classes]
        ignored = mask_of(place for place, flipped in flips.items() if flipped == text)
        words, _ = _kinds(self.compiled[_equal(self.compiled, ignored, model.base)], _EVERYTHING & ~sum(masks), masks)
        return model.chooser.sample(words, min(len(words), EXAMPLES))

    def _hints(self, prober, base, text, ignored):
        """Return template slots for the reuse flags that compilers set but nvdisasm never prints."""
        flags = [1 << place for place in PLACES if (REUSE & ignored) >> place & 1]
        if not any(_equal(self.compiled, flag, flag).any() for flag in flags):
            return ""
        subsets = (subset for count in range(len(flags) + 1) for subset in itertools.combinations(flags, count))
        texts = yield from prober.texts([base & ~sum(flags) | sum(subset) for subset in subsets])
        return "".join(f"<{flag.bit_length() - 1}:;{templates.ALIAS}>" for flag in flags) * ({*texts} == {text})

    @staticmethod
    def _descriptor(prober, base, text, ignored):
        """Return the field of a memory descriptor that is printed only if a certain bit is set, or None."""
        if ignored & _SHOWS_DESCRIPTOR or "desc[" in text:
            return None
        places = [place for place in PLACES if ignored >> place & 1]
        (shown,) = yield from prober.texts([base | _SHOWS_DESCRIPTOR])
        if not shown or "desc[" not in shown or re.sub(r"desc\[\w+\]", "", shown) != text:
            return None
        _, flips = yield from prober.flips(base | _SHOWS_DESCRIPTOR, places)
        field = [place for place in places if flips[place] != shown]
        if len(field) == 1:  # No register: a switch for the descriptor that follows a printed uniform register.
            return f"<{field[0]}:;{templates.ALIAS}>"
        return fields.number("descriptor", Bits.at(field))

    @staticmethod
    def _scoreboards(prober, base, text):
        """Return the flags `w` and `r`, for the scoreboards that the instruction may have."""
        texts = yield from prober.texts([base | PLAIN_CONTROL & ~field for field in _SCOREBOARDS.values()])
        return "".join(flag for flag, counted in zip(_SCOREBOARDS, texts, strict=True) if counted == text)
