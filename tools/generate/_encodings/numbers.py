"""Find the fields of an encoding that are printed as numbers, by flipping its bits one at a time."""

import collections
import itertools
import re

from warplens.encoding import fields
from warplens.encoding.fields import Bits
from warplens.encoding.patterns import OPCODE

PLACES = [place for place in (*range(102), *range(122, 126)) if not OPCODE >> place & 1]
NARROWEST = 5
"""A number with fewer bits is listed value by value, as a modifier is."""
ORDINARY = 0x29290D69323316350D1A160000
"""In this word the usual fields all differ, and none is a flip away from a value that is printed specially."""

_NUMBER = r"U?R(?:\d+|Z)\b|-?0x[0-9a-f]+|(?<=[ |])[-+]?(?:\d+(?:\.\d+)?(?:e[-+]\d+)?|INF|[QS]NAN)(?=[, |]|\.[A-Za-z]|$)"
_TOKEN = re.compile(rf"{_NUMBER}|\.?[\w?]+|\{{.*\}}|, |.")
_NUMBERS = re.compile(rf"(?<![\w.])({_NUMBER})")
_LAST_HEX = re.compile(r"-?0x[0-9a-f]+(?!.*0x)")
is_number = re.compile(r"U?R(?:\d+|Z)|-?0x[0-9a-f]+|[-+]?(?:\d+(?:\.\d+)?(?:e[-+]\d+)?|INF|[QS]NAN)").fullmatch
tokens = _TOKEN.findall


class Underivable(Exception):
    """No pattern could be derived from a word. The message says why."""


def mask_of(places):
    return sum(1 << place for place in places)


def at_zero(reply):
    """Return the text of a branch as if the branch were at address 0."""
    return reply.printed and _LAST_HEX.sub(lambda found: hex(int(found[0], 16) - reply.address), reply.printed)


class Prober:
    """Asks for the texts of variations of one word. A branch's target is always given as seen from address 0."""

    def __init__(self, transcript, is_relative):
        self.transcript = transcript
        self.is_relative = is_relative

    def texts(self, words):
        replies = yield from self.transcript.ask(words)
        return [reply.text and at_zero(reply) if self.is_relative else reply.text for reply in replies]

    def printed(self, word):
        """Return what was printed for a word that was already asked about, even if it has an unnamed value."""
        reply = self.transcript[word]
        return at_zero(reply) if self.is_relative else reply.printed

    def flips(self, word, places):
        """Return a word's own text, and its text after flipping each of some bits."""
        text, *flipped = yield from self.texts([word, *(word ^ 1 << place for place in places)])
        return text, dict(zip(places, flipped, strict=True))


def _parts(text):
    """Split a text into the pieces around its numbers, and the numbers."""
    pieces = _NUMBERS.split(text)
    return tuple(pieces[::2]), pieces[1::2]


def _fields(text, flips):
    """For each number of a text, by position, map the bits that change only numbers to this number's new text."""
    frame, numbers = _parts(text)
    found = collections.defaultdict(dict)
    for place, flipped in flips.items():
        if flipped and flipped != text and (parts := _parts(flipped))[0] == frame:
            for position, (old, new) in enumerate(zip(numbers, parts[1], strict=True)):
                if old != new:
                    found[position][place] = new
    return {position: changes for position, changes in sorted(found.items()) if len(changes) >= NARROWEST}


def _hidden_fields(text, flips):
    """Yield the bits of numbers that are not printed, because their value is a default or has an alias.

    Such a field shows as a run of bits whose flips all change the surrounding text in the same way.
    """
    frames = {place: flipped and _parts(flipped)[0] for place, flipped in flips.items()}
    for frame, run in itertools.groupby(frames, frames.get):
        places = list(run)
        if frame and frame != _parts(text)[0] and len({flips[place] for place in places}) >= NARROWEST:
            yield from places


def find(prober, seed, places):
    """Return a word like the seed whose numbers are all ordinary, and those numbers' fields in printed order."""
    word = seed
    for _ in range(6):
        text, flips = yield from prober.flips(word, places)
        if text is None:
            raise Underivable("ordinary numbers make it illegal")
        found = _fields(text, flips)
        mask = mask_of({*_hidden_fields(text, flips), *itertools.chain(*found.values())})
        if (word ^ ORDINARY) & mask == 0:
            printed = _parts(text)[1]
            fitted = [_fit(word, printed[at], changes, prober.is_relative) for at, changes in found.items()]
            signs = {
                each.bits.placed(1 << each.bits.width - 1) for each in fitted if isinstance(each, fields.IntegerField)
            }
            return word & ~sum(signs), fitted
        word = word & ~mask | ORDINARY & mask
    raise Underivable("its numbers do not settle")


def _fit(word, printed, changes, is_relative):
    """Return the kind of field that explains what a number printed as after each flip."""
    for candidate in _candidates(word, printed, changes, is_relative):
        expected = {word: printed} | {word ^ 1 << place: text for place, text in changes.items()}
        if all(candidate.render(each, 0) == text for each, text in expected.items()):
            return candidate
    raise Underivable(f"no kind of number fits {printed} in bits {Bits.at(changes).text}")


def _candidates(word, printed, changes, is_relative):
    prefix = re.match(r"U?R|", printed)[0]
    if not prefix and "x" not in printed:
        sizes = {16: ("f16", "bf16"), 32: ("f32", "f64")}
        yield from (fields.number(kind, Bits.at(changes)) for kind in sizes.get(len(changes), ()))
        return
    if any(text.endswith("Z") for text in (printed, *changes.values())):
        return
    value = int(printed.removeprefix(prefix), 0)
    weights = {place: abs(int(text.removeprefix(prefix), 0) - value) for place, text in changes.items()}
    bits = Bits.at(sorted(weights, key=weights.get))
    scale = min(weights.values())
    if prefix:
        yield fields.number(prefix, bits, scale, value - bits.read(word) * scale)
        return
    for kind in ("target", "unsigned", "signed") if is_relative else ("unsigned", "signed"):
        bias = 0 if kind == "target" else value - fields.number(kind, bits, scale).number(word, 0)
        yield fields.number(kind, bits, scale, bias)
