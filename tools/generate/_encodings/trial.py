"""Test finished patterns on many more words than each was learnt from."""

import random

from harness import oracle
from harness.random_words import random_words
from warplens.encoding import decoder
from warplens.encoding.patterns import CONTROL_SHIFT
from warplens.program.instruction import ControlWord

WORDS_FOR_A_PATTERN = 250


def failures(patterns, arch):
    """Return a message for each pattern that prints some random word differently from nvdisasm."""
    tests = []
    for pattern in patterns:
        chooser = random.Random(pattern.bits)
        for word in random_words(pattern, chooser, WORDS_FOR_A_PATTERN):
            control = ControlWord.decode(chooser.getrandbits(17))._replace(write_scoreboard=None, read_scoreboard=None)
            text = pattern.render(word, 0)
            if text and not decoder.control_fault(control, decoder.Decoded(word, text, pattern)):
                tests.append((pattern, word | control.encode() << CONTROL_SHIFT))
            elif text:
                tests.append((pattern, word | oracle.PLAIN_CONTROL & ~oracle.WAIT_MASK))
    replies = oracle.disassemble([word for _, word in tests], arch)
    return {
        pattern: f"{word:#x} is `{reply.text}`, not `{text}`"
        for (pattern, word), reply in zip(tests, replies, strict=True)
        if (text := pattern.render(word, reply.address)) != reply.text
    }
