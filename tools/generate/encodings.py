"""Make the tables of encodings, by asking nvdisasm about compiled words and variations of them.

It takes a few minutes and about 3 GB for each family, and only observes what nvdisasm prints:

1. It collects the words of two thirds of the libraries' kernels, of the tests' cubins and of every kind of PTX
   statement.
2. It flips each bit of a word. Bits that change one number are that number's field.
3. It looks up every value of the other bits that change the text, in groups. Groups are joined where their parts of the
   text overlap, or where random words show that they depend on each other.
4. A bit that changes the whole instruction stays fixed, and the flipped word starts another line of the table.

Run `generate scheduling-statistics` afterwards.
"""

import pathlib
import re
import subprocess

import numpy as np

from harness import oracle
from tools import argument_parser
from tools.corpus import words as corpus_words
from tools.generate._encodings import files, trial
from tools.generate._encodings.numbers import at_zero
from tools.generate._encodings.search import Search
from warplens import isa
from warplens.encoding import table
from warplens.encoding.encoder import mnemonic_of
from warplens.encoding.patterns import OPCODE
from warplens.program.arch import Arch
from warplens.readers.toolchain import tools

OPCODES = [low | high << 91 for high in (0, 1) for low in range(0x1000)]
BLANKS = [0, *(1 << place for place in range(72, 91))]


def by_opcode(words):
    keys = words["low"] & np.uint64(0xFFF) | (words["high"] >> np.uint64(91 - 64) & np.uint64(1)) << np.uint64(12)
    order = np.argsort(keys, kind="stable")
    found, starts = np.unique(keys[order], return_index=True)
    return {OPCODES[key]: part for key, part in zip(found.tolist(), np.split(words[order], starts[1:]), strict=True)}


def sweep(compiled, arch):
    """Find a legal word for each opcode that has a definition.

    Opcodes with the same low nine bits differ only in their operands, so each is also tried with its relatives' fields.
    """
    examples = {
        opcode: int.from_bytes(words[len(words) // 2].tobytes(), "little") for opcode, words in compiled.items()
    }
    words = []
    for opcode in OPCODES:
        related = [word for other, word in examples.items() if (other ^ opcode) & 0x1FF == 0]
        words += [word & ~OPCODE | opcode for word in (*related, *BLANKS)]
    seeds = {}
    for word, reply in zip(words, oracle.disassemble(words, arch), strict=True):
        if reply.printed and mnemonic_of(reply.printed) in isa.definitions():
            seeds.setdefault(word & OPCODE, [word])
    return seeds


def reusable_searches(searches, arch):
    """Return those searches of a sibling architecture for which nvdisasm gives this one the same replies."""
    replies = iter(oracle.disassemble([word for search in searches.values() for word in search.transcript], arch))
    kept = {}
    for opcode, search in searches.items():
        pairs = [(before, next(replies)) for before in search.transcript.values()]
        if all(old.text == new.text or at_zero(old) == at_zero(new) for old, new in pairs):
            kept[opcode] = search
    return kept


def derive(members, folder):
    """Return the patterns of each architecture of a family, by opcode."""
    words = corpus_words.collect(folder, members)
    compiled = by_opcode(words)
    searches = {}
    patterns = {}
    for arch in members:
        seeds = sweep(compiled, arch)
        searches = reusable_searches(searches, arch)
        opcodes = sorted({*compiled, *seeds} - {*searches})
        fresh = {opcode: Search(compiled.get(opcode, words[:0]), seeds.get(opcode, [])) for opcode in opcodes}
        oracle.run_inquiry(oracle.together([search.run() for search in fresh.values()]), arch)
        searches |= fresh
        wrong = trial.failures([pattern for search in searches.values() for pattern in search.patterns], arch)
        patterns[arch] = {
            opcode: [pattern for pattern in search.patterns if pattern not in wrong]
            for opcode, search in searches.items()
        }
        for failure in (*(failure for search in fresh.values() for failure in search.failures), *wrong.values()):
            print(f"sm_{arch}: left out a pattern: {failure}")
        count = sum(map(len, patterns[arch].values()))
        print(f"sm_{arch}: {count:,} patterns from {len(words):,} compiled words", flush=True)
    return patterns


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("folder", type=pathlib.Path, help="where NVIDIA's and PyTorch's wheels are unpacked")
    parser.add_argument("--families", default=",".join(table.FAMILIES))
    options = parser.parse_args()
    for family in options.families.split(","):
        members = table.FAMILIES[family]
        version = subprocess.run([tools.nvdisasm(Arch(members[0])), "--version"], capture_output=True, check=True)
        release = re.search(r"V([\d.]+)", version.stdout.decode())[1]
        patterns = derive(members, options.folder)
        (table.FOLDER / f"{family}.txt").write_text(files.table_text(patterns, release))
