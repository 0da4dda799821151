"""Ask nvdisasm to disassemble instruction words.

nvdisasm takes as long to start as to read 20,000 words. So a search is written as an *inquiry*: a generator that yields
the words it needs, and is sent the replies. All inquiries share one run of nvdisasm for each round.
"""

import itertools
import re
from typing import NamedTuple

from warplens.encoding.patterns import CONTROL_SHIFT, SCHEDULING
from warplens.program.arch import Arch
from warplens.readers.toolchain import tools

PLAIN_CONTROL = 0xFF1 << CONTROL_SHIFT
"""A stall of one, a wait, and no scoreboard of its own."""
WAIT_MASK = 63 << CONTROL_SHIFT + 11
NOP = 0x7918 | PLAIN_CONTROL
NO_OPERATION_KNOWN = 0x7000 | PLAIN_CONTROL
BATCH = 400_000
_LINE = re.compile(r"/\*([0-9a-f]+)\*/ +(.*?) *;")
_ERROR = re.compile(r" at address 0x(\w+)|Illegal instruction found")
_SAID_TWICE = re.compile(r"(Unrecognized operation.*)\n.*Illegal instruction found")


class Reply(NamedTuple):
    """nvdisasm's output for one word, or None for an illegal word. Branch targets are relative to `address`."""

    printed: str | None
    address: int

    @property
    def text(self):
        """Return the printed text, or None if the word is illegal or has a value that nvdisasm has no name for."""
        return None if self.printed is None or "INVALID" in self.printed or "???" in self.printed else self.printed


def disassemble(words, arch):
    """Return a reply for each word. A word without a control word is given `PLAIN_CONTROL`."""
    words = [word if word & SCHEDULING else word | PLAIN_CONTROL for word in words]
    return [reply for start in range(0, len(words), BATCH) for reply in _batch(words[start : start + BATCH], arch)]


def _batch(words, arch):
    """Disassemble some words. nvdisasm prints nothing if any is illegal, so we replace those and run it again."""
    illegal = set()
    while (done := _run([NOP if at in illegal else word for at, word in enumerate(words)], arch)).returncode:
        named, stretches = _illegal_positions(done.stderr, len(words))
        suspects = [at for stretch in stretches for at in stretch if at not in illegal]
        if suspects:  # Between words that it names, one that it does not name is found by elimination.
            spaced = [word for at in suspects for word in (words[at], NO_OPERATION_KNOWN)]
            _, singles = _illegal_positions(_run(spaced, arch).stderr, len(spaced))
            named |= {suspects[single[0] // 2] for single in singles if single}
        if not named:
            raise RuntimeError(f"nvdisasm failed with status {done.returncode}: {done.stderr[-500:]}")
        illegal |= named
    texts = {int(address, 16) // 16: text for address, text in _LINE.findall(done.stdout.decode())}
    return [Reply(None if at in illegal else _clean(texts.get(at)), 16 * at) for at in range(len(words))]


def _run(words, arch):
    target = f"SM{arch}" + "a" * (arch >= 90)
    with tools.scratch_folder() as scratch:
        (scratch / "words").write_bytes(b"".join(word.to_bytes(16, "little") for word in words))
        return tools.run([str(tools.nvdisasm(Arch(arch))), "--binary", target, "-ndf", "words"], scratch, scratch)


def _illegal_positions(errors, count):
    """Return the positions that nvdisasm's errors name, and the ranges that hold errors without an address.

    Errors come in order, so an error without an address lies between its neighbours.
    """
    addresses = _ERROR.findall(_SAID_TWICE.sub(r"\1", errors.decode()))
    places = [int(address, 16) // 16 if address else None for address in addresses]
    stretches = []
    previous = -1
    for before, place in itertools.pairwise([-1, *places, count]):
        if place is not None:
            stretches += [range(previous + 1, place)] * (before is None)
            previous = place
    return set(places) - {None}, stretches


def _clean(text):
    """Remove the spaces that nvdisasm prints after an infinity and between brackets."""
    return text and text.replace("  ", " ").replace(" ,", ",").replace(" .", ".").replace("] [", "][")


def together(inquiries):
    """Combine several inquiries into one, which returns a list of their results."""
    results = [None] * len(inquiries)
    replies = dict.fromkeys(range(len(inquiries)))
    while replies:
        wanted = {}
        for number, reply in replies.items():
            try:
                wanted[number] = inquiries[number].send(reply)
            except StopIteration as finished:
                results[number] = finished.value
        answers = iter((yield [word for words in wanted.values() for word in words]) if wanted else ())
        replies = {number: [next(answers) for _ in words] for number, words in wanted.items()}
    return results


def run_inquiry(inquiry, arch):
    """Answer an inquiry's questions until it ends, and return its result."""
    replies = None
    while True:
        try:
            replies = disassemble(inquiry.send(replies), arch)
        except StopIteration as finished:
            return finished.value


class Transcript(dict):
    """The replies so far, by word. `ask` is an inquiry that yields only the words that are new."""

    def ask(self, words):
        if missing := [word for word in dict.fromkeys(words) if word not in self]:
            self.update(zip(missing, (yield missing), strict=True))
        return [self[word] for word in words]


class WaitlessTranscript:
    """A view of a transcript in which only the few instructions that can't have a wait mask are legal."""

    def __init__(self, transcript):
        self._transcript = transcript

    def __getitem__(self, word):
        reply = self._transcript[_without_wait(word)]
        return reply._replace(printed=None) if self._transcript[word].printed else reply

    def ask(self, words):
        yield from self._transcript.ask([*words, *map(_without_wait, words)])
        return [self[word] for word in words]


def _without_wait(word):
    return (word if word & SCHEDULING else word | PLAIN_CONTROL) & ~WAIT_MASK
