"""Damaged and oversized input ends in a result or in a `warplens.Error`. WARPLENS_FUZZ sets the number of tries."""

import contextlib
import os
import random
import re
import struct
import subprocess
import sys

import numpy as np
import pytest
from support import DATA

import warplens
from harness import parsers
from warplens.readers import limits
from warplens.readers.binary import fatbin

TRIES = int(os.environ.get("WARPLENS_FUZZ", "25"))
LISTINGS = [path for path in sorted((DATA / "forms").iterdir()) if path.suffix in (".txt", ".md", ".csv", ".cuasm")]
LISTINGS += [DATA / "../../examples/dependencies.sass"]
BINARIES = [DATA / "forms" / name for name in ("sm86.cubin", "two_archs.fatbin", "compressed.o", "libscale.so")]
PIECES = "R255 RZ UR63 P7 PT !UPT B99 -0x1 0xffffffffffffffff 1e999 -QNAN [R2] c[0x1f][R0] `(x) {9} SB7 .64 .X | ; ,"
OPCODES = "BRA BSSY BSYNC CALL RET BRX SYNC SSY PBK BRK BAR.SYNC DEPBAR.LE LDS STL ATOMS.ADD S2R R2P P2R MUFU.RCP"


def damaged_bytes(data, rng):
    if rng.random() < 0.2:
        return data[: rng.randrange(len(data))]
    damaged, headers = bytearray(data), [found.start() for found in re.finditer(b"\x50\xed\x55\xba|\x7fELF", data)]
    for _ in range(rng.choice((1, 3, 20))):
        near_header = rng.choice(headers) + rng.randrange(96) if headers else 0
        at = rng.choice((rng.randrange(len(data)), near_header, len(data) - 1 - rng.randrange(min(len(data), 1500))))
        damaged[at % len(data)] = rng.choice((0, 1, 0x7F, 0xFF, rng.randrange(256)))
    return bytes(damaged)


def damaged_text(data, rng):
    lines = data.decode("utf-16" if data[:2] == b"\xff\xfe" else "utf-8").split("\n")
    for _ in range(rng.choice((1, 2, 6))):
        i, j, way = rng.randrange(len(lines)), rng.randrange(len(lines)), rng.randrange(6)
        words = list(re.finditer(r"[A-Z][A-Z0-9]{2,}" if way == 0 else r"U?[RP]\d+|0x\w+|\.\w+", lines[i]))
        if way < 3 and words:
            word = rng.choice(words)
            new = rng.choice((OPCODES if way == 0 else PIECES).split())
            lines[i] = lines[i][: word.start()] + new + lines[i][word.end() :]
        else:
            lines[i], lines[j] = rng.choice(((lines[j], lines[i]), ("", lines[j]), (lines[j], lines[j])))
    return "\n".join(lines).encode()


def use(data, rng, deeply):
    with contextlib.suppress(warplens.Error):
        for kernel in warplens.load(data).values()[:2] if deeply else warplens.load(data).values()[:0]:
            str(kernel.explain()), kernel.explain().as_dict(), kernel.check()
            if rng.random() < 0.2:
                args = np.zeros(64, np.float32), np.zeros(64, np.float32), 2.0, 64
                kernel(1, 64, args, max_instructions=20_000)


@pytest.mark.slow
@pytest.mark.parametrize("path", LISTINGS, ids=lambda path: path.name)
def test_damaged_listings(path):
    for seed in range(TRIES):
        rng = random.Random(seed)
        use((damaged_text if seed % 4 else damaged_bytes)(path.read_bytes(), rng), rng, deeply=True)


@pytest.mark.parametrize("path", BINARIES, ids=lambda path: path.name)
def test_damaged_binaries(path):
    """Only some of the damaged files are disassembled, because nvdisasm takes half a second."""
    for seed in range(8 * TRIES):
        rng = random.Random(seed)
        use(damaged_bytes(path.read_bytes(), rng), rng, deeply=seed % 40 == 0)


def sparse(start, size):
    def write(path):
        with path.open("wb") as file:
            file.write(start)
            file.truncate(size)

    return write


def bomb(path):
    entry = struct.pack("<HxxIQI8xI8xQ8xQ", 2, 64, 8, 8, 90, 0x8000, limits.CUBIN_BYTES + 1)
    path.write_bytes(fatbin.MAGIC + struct.pack("<Q", 72) + entry + bytes(8))


OVERSIZED = {
    "the size of the file": sparse(b"\x7fELF", limits.BINARY_BYTES + 1),
    "the size of a text file": sparse(b"NOP;\n", limits.TEXT_BYTES + 1),
    "the size of a cubin": sparse(BINARIES[0].read_bytes(), limits.CUBIN_BYTES + 1),
    "the size of an image in a fatbin": bomb,
    "the length of line 2": lambda path: path.write_text("NOP;\nMOV R0, " + "R1, " * 20_000_000),
    "the number of instructions": lambda path: path.write_text("MOV R0, R1;\n" * (limits.KERNEL_INSTRUCTIONS + 1)),
}


@pytest.mark.parametrize("what", OVERSIZED)
def test_input_past_a_limit_is_refused_in_little_memory(what, tmp_path):
    OVERSIZED[what](tmp_path / "input")
    capped = ["sh", "-c", 'ulimit -v 1000000; exec "$@"', "sh", sys.executable, "-m", "warplens"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([*capped, "list", tmp_path / "input"], capture_output=True, text=True, env=environment)
    (tmp_path / "input").unlink()
    assert done.returncode == 2 and what in done.stderr and "past the limit" in done.stderr, done.stderr


@pytest.mark.parametrize("name", parsers.PARSERS)
def test_the_fuzzer_starts_from_sound_input(name):
    """If a seed were invalid, the fuzzer would get no further than its first error."""
    seeds = parsers.seeds(name)
    assert seeds
    for seed in seeds:
        parsers.PARSERS[name](seed)
