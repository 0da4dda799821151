"""Count how compilers schedule each opcode, for `warplens assemble --schedule`.

Run it after `generate encodings`.
"""

import collections
import json
import pathlib

import numpy as np

from tools import argument_parser
from tools.corpus import words as corpus_words
from warplens.assembler.statistics import DATA, OpcodeStatistics
from warplens.encoding import decoder
from warplens.encoding.encoder import mnemonic_of
from warplens.encoding.patterns import CONTROL_SHIFT
from warplens.encoding.table import table_of
from warplens.program.arch import Arch
from warplens.program.instruction import ControlWord

ARCHS = (75, 80, 86, 89, 90, 100, 120)
SOMETIMES = 0.02
ENOUGH_PAIRS = 5


def tally(words, table, controls, dependent):
    """Count each opcode's control words into `controls`.

    `dependent` counts the stalls after which the very next instruction has the result as its first source.
    """
    low, high = words["low"], words["high"]
    opcode = low & 0xFFF | (high >> 27 & 1) << 12
    control = high >> CONTROL_SHIFT - 64 & 0x7FF
    result = low >> 16 & 0xFF
    is_used = np.append((result[:-1] == low[1:] >> 24 & 0xFF) & (result[:-1] != 0xFF), False)
    is_used &= np.append(np.isin(low[1:] & 0xFFF, (0x210, 0x212, 0x220, 0x221, 0x223, 0x224)), False)  # Plain ones.
    is_used &= low >> 12 & 15 == 7
    keys, first, counts = np.unique(opcode << 12 | control << 1 | is_used, return_index=True, return_counts=True)
    for key, (low, high), count in zip(keys.tolist(), words[first].tolist(), counts.tolist(), strict=True):
        if decoded := decoder.decode(low | high << 64, 0, table):
            name = mnemonic_of(decoded.text)
            word = ControlWord.decode(key >> 1 & 0x7FF)
            controls[name][word] += count
            is_timed = word.write_scoreboard is None and not word.drains
            if key & 1 and is_timed and "<R 16-23>" in decoded.pattern.text:
                dependent[name][word.stall] += count


def quantile(counts, share):
    values = sorted(counts)
    totals = np.cumsum([counts[value] for value in values])
    return values[np.searchsorted(totals, share * totals[-1])]


def summarize(controls, dependent):
    stalls = collections.Counter()
    for word, count in controls.items():
        stalls[word.stall] += 0 if word.drains else count
    total = controls.total()
    return OpcodeStatistics(
        writes_late=sum(n for word, n in controls.items() if word.write_scoreboard is not None) > SOMETIMES * total,
        reads_late=sum(n for word, n in controls.items() if word.read_scoreboard is not None) > SOMETIMES * total / 10,
        short_stall=max(quantile(stalls, 0.05), 1),
        long_stall=max(quantile(stalls, 0.9), 1),
        latency=quantile(dependent, 0.25) if dependent.total() >= ENOUGH_PAIRS else 0,
    )


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("folder", type=pathlib.Path, help="where NVIDIA's and PyTorch's wheels are unpacked")
    folder = parser.parse_args().folder
    parts = []
    for arch in ARCHS:
        controls, dependent = (collections.defaultdict(collections.Counter) for _ in range(2))
        for words in corpus_words.batches(folder, arch):
            if len(words):
                tally(words, table_of(Arch(arch)), controls, dependent)
        rows = (f'  "{name}": {json.dumps(summarize(controls[name], dependent[name]))}' for name in sorted(controls))
        parts.append(f' "{arch}": {{\n' + ",\n".join(rows) + "\n }")
    DATA.write_text("{\n" + ",\n".join(parts) + "\n}\n")
