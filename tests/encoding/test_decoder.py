"""The tables decode words as nvdisasm does, and decode nothing that they do not account for."""

import dataclasses
import random

import pytest
from support import GOLDEN, HOPPER, command, nvcc

import warplens
from harness import oracle
from harness.random_words import random_words
from warplens.encoding import decoder, encoder
from warplens.encoding.patterns import CONTROL_SHIFT
from warplens.encoding.table import FAMILIES, table_of
from warplens.program.arch import Arch
from warplens.readers.binary import cubin
from warplens.readers.binary.elf import Elf
from warplens.readers.toolchain import tools

ARCHS = [arch for members in FAMILIES.values() for arch in members]
SAXPY = GOLDEN / "cubin/sm_90a/apps_float.cubin"
LINKED = """
#include <cstdio>
__device__ int counter;
__constant__ float table[4];
__device__ __noinline__ float square(float x) { return x * x + table[1]; }
__device__ __noinline__ float shift(float x) { return x + counter; }
__device__ float (*functions[2])(float) = {square, shift};
__device__ __forceinline__ float triple(float x) { return x * 3; }
__device__ __forceinline__ float mix(float x) { return triple(x) / 7 + __shfl_xor_sync(~0u, x, 1); }
extern "C" __global__ void k(float* a, int n) {
  float x = a[threadIdx.x];
  switch (n) {
    case 0: x = square(x); break;
    case 1: x = sinf(x); break;
    case 2: x += a[3]; break;
    case 3: x = mix(x); break;
    case 4: x = functions[threadIdx.x & 1](x);
  }
  if (n == 99) printf("%f\\n", x);
  a[threadIdx.x] = x;
}
"""


def some_words(table, chooser, count):
    for pattern in (pattern for patterns in table.by_mnemonic.values() for pattern in patterns):
        yield from (word | oracle.PLAIN_CONTROL & ~oracle.WAIT_MASK for word in random_words(pattern, chooser, count))


def own_text(word, address, table):
    try:
        [only] = decoder.disassemble(word.to_bytes(16, "little"), table)
    except decoder.Undecoded:
        return None
    return decoder.decode(only.word, address, table).text


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
def test_any_word_is_decoded_as_nvdisasm_does_or_not_at_all(arch):
    table, chooser = table_of(Arch(arch)), random.Random(arch)
    words = list(some_words(table, chooser, 8))
    words += [word ^ 1 << chooser.randrange(128) for word in words]
    words += [word ^ chooser.getrandbits(17) << CONTROL_SHIFT for word in words[::4]]
    words = [word for word in words if own_text(word, 0, table) and word >> CONTROL_SHIFT & 0x1FFFF]
    assert len(words) > 5000
    replies = oracle.disassemble(words, arch)
    pairs = (
        (hex(word), own_text(word, reply.address, table), reply.text)
        for word, reply in zip(words, replies, strict=True)
    )
    assert [pair for pair in pairs if pair[1] != pair[2]] == []


@pytest.mark.slow
@pytest.mark.parametrize("arch", [members[0] for members in FAMILIES.values()])
def test_whatever_is_decoded_can_be_encoded(arch):
    table = table_of(Arch(arch))
    texts = {own_text(word, 0x100, table) for word in some_words(table, random.Random(arch), 3)}
    for text in sorted(text for text in texts if text and "NAN" not in text):
        encoded = encoder.encode(text, 0x100, table)
        assert encoded, text
        assert decoder.decode(encoded.word, 0x100, table).text == text


def both_readings(image, monkeypatch):
    readings = []
    for name in ("own", "nvdisasm"):
        monkeypatch.setenv("WARPLENS_DECODER", name)
        readings.append([kernel.code for kernel in cubin.kernels(image)])
    return readings


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [
        *sorted((HOPPER / "cubin").glob("sm_[189]*/t*.cubin")),
        *sorted(path for stem in ("diverg", "memory_spaces") for path in (GOLDEN / "cubin").glob(f"sm_[189]*/{stem}*")),
        *sorted(GOLDEN.glob("cubin/sm_75/a*")),
    ],
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_a_cubin_reads_the_same_either_way(path, monkeypatch):
    own, theirs = both_readings(path.read_bytes(), monkeypatch)
    assert own == theirs


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_120"])
@pytest.mark.parametrize("linking", ["-rdc=false", "-rdc=true"])
def test_relocations_and_inlined_lines_come_from_the_file(arch, linking, tmp_path, monkeypatch):
    (tmp_path / "k.cu").write_text(LINKED)
    nvcc("-cubin", "-lineinfo", f"-arch={arch}", linking, "k.cu", cwd=tmp_path)
    own, theirs = both_readings((tmp_path / "k.cubin").read_bytes(), monkeypatch)
    assert own == theirs
    assert any([frame.line for frame in each.frames] == [8, 9, 16] for each in own[0].instructions)


def with_unknown_bit(path):
    """Set a bit of the first instruction that nvdisasm ignores."""
    image = bytearray(path.read_bytes())
    image[Elf(bytes(image)).by_name[".text.saxpy"].offset + 12] |= 1
    return bytes(image)


def test_a_bit_that_is_not_accounted_for_goes_to_nvdisasm(monkeypatch):
    monkeypatch.delenv("WARPLENS_DECODER", raising=False)
    original = warplens.load(SAXPY)["saxpy"].internal.info.code.instructions[0]
    changed = warplens.load(with_unknown_bit(SAXPY))["saxpy"].internal.info.code.instructions[0]
    assert changed == dataclasses.replace(original, encoding=original.encoding | 1 << 96)
    monkeypatch.setenv("WARPLENS_DECODER", "own")
    with pytest.raises(warplens.InputError, match=r"without nvdisasm: the encoding 0x\w+ at 0x0 is not in the tables"):
        warplens.load(with_unknown_bit(SAXPY))["saxpy"].explain()


def test_cubins_load_with_no_tool(monkeypatch, capsys):
    monkeypatch.setenv("WARPLENS_DECODER", "own")
    monkeypatch.setattr(tools, "_roots", list)
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("WARPLENS_NVDISASM", raising=False)
    assert command(capsys, "check", SAXPY)[0] == 0
    monkeypatch.setenv("WARPLENS_DECODER", "nvdisasm")
    assert "cubins need nvdisasm" in command(capsys, "check", SAXPY)[2]
    monkeypatch.setenv("WARPLENS_DECODER", "mine")
    assert "WARPLENS_DECODER is 'mine'" in command(capsys, "check", SAXPY)[2]
