"""Short random programs of PTX. Any values are valid for them: they have no loops, and no address depends on data."""

import collections
import functools
import random
import re
from typing import NamedTuple

import numpy as np

from harness.ptx import statements as ptx
from warplens.readers.binary import cubin

THREADS, INPUTS, OUTPUTS = 128, 8, 8
_ORIGINS = (["lane"], ["uniform", "uniform", "uniform", "literal"], ["lane", "literal"], ["lane", "uniform", "literal"])
_NOT_ONLY_COMPUTING = re.compile(
    r"\[|%q|^(bar|mbarrier|fence|tcgen|wgmma|mma\.sp|griddep|createpolicy|isspacep|cvta|mapa|getctarank|elect|mov\.u"
    r"|nanosleep|pmevent|brkpt|alloca|stacksave|activemask)|^(shfl|vote|match).*%r$"
)
_THEMES = (r"\.f32", r"\.f64", r"\.f16", r"\.bf16", r"\.f16x2", r"\.bf16x2", r"\.[bus]16", r"\.[bus]32", r"\.[bus]64")
_FLOATING = re.compile(r"\.(b?f16|t?f32|f64|u?e\dm\d)")
_EDGES = {
    16: [0, 1, 0x3FF, 0x400, 0x3C00, 0x3F80, 0x7BFF, 0x7C00, 0x7E01, 0x7F80, 0x7FFF],
    32: [0, 1, 0x7FFFFF, 0x800000, 0x3F000000, 0x3F800000, 0x4B800000, 0x4F000000, 0x7F800000, 0x7FA00001, 0x7FFFFFFF],
    64: [0, 1, 1 << 32, 1 << 52, 0x3FF << 52, 0x41E << 52, 0x43E << 52, 0x7FF << 52, 0x7FF4 << 48, (1 << 63) - 1],
}


class Program(NamedTuple):
    """A program whose `body` is one line of PTX. `seed` chooses its arguments."""

    body: str
    seed: int

    @property
    def has_floats(self):
        return bool(_FLOATING.search(self.body))

    def entry(self, name):
        return (
            f".entry {name}(.param .b64 inputs, .param .b64 outputs, .param .align 8 .b8 uniform[{8 * INPUTS}]) {{ "
            f".reg .b64 in, out, own; .reg .b32 word, mine; .shared .b64 tile[{THREADS}]; "
            "ld.param.b64 in, [inputs]; ld.param.b64 out, [outputs]; mov.b32 word, %tid.x; "
            "mad.wide.u32 in, word, 8, in; mad.wide.u32 out, word, 8, out; "
            f"add.u64 own, out, {8 * THREADS * OUTPUTS}; mov.b32 mine, tile; mad.lo.u32 mine, word, 8, mine; "
            f"{self.body} }}\n"
        )

    def arguments(self):
        inputs = np.roll(_VALUES, self.seed)[: INPUTS * THREADS].copy()
        uniform = np.random.default_rng(self.seed).choice(_VALUES, INPUTS)
        return [inputs, np.zeros((OUTPUTS + 1) * THREADS, np.uint64), np.void(uniform.tobytes())]


def value(chooser, bits=64):
    """Return random bits: a small number, an edge of some type, an ordinary float, two such halves, or anything."""
    kind = chooser.randrange(6)
    if kind == 0:
        return chooser.randrange(-3, 70) % (1 << bits)
    if kind == 1:
        return chooser.choice(_EDGES[bits]) | chooser.getrandbits(1) << bits - 1
    if kind == 2:
        number = np.array(round(chooser.uniform(-300, 300), chooser.randrange(4)), f"f{bits // 8}")
        return int(number.view(f"u{bits // 8}"))
    if kind < 5 and bits > 16:
        return value(chooser, bits // 2) << bits // 2 | value(chooser, bits // 2)
    return chooser.getrandbits(bits)


_VALUES = np.array([value(random.Random(seed)) for seed in range(4 * INPUTS * THREADS)], np.uint64)


class _Writer:
    """Writes a program. A source operand is an earlier result, or comes from `origins`. Unused results are stored."""

    def __init__(self, chooser, origins):
        self.chooser = chooser
        self.origins = origins
        self.lines = []
        self.results = []
        self.used = set()

    def register(self, kind):
        name = f"{kind}{len(self.lines)}"
        self.lines.append(f".reg .{ptx.TYPES[kind]} {name};")
        return name

    def source(self, kind):
        earlier = [name for name in self.results[-4:] if name[0] == kind]
        if earlier and self.chooser.random() < 0.7:
            name = self.chooser.choice(earlier)
            self.used.add(name)
            return name
        origin = self.chooser.choice(self.origins)
        slot = self.chooser.randrange(INPUTS)
        name = self.register(kind)
        target, suffix = ("word", "b32") if kind in "pb" else (name, ptx.TYPES[kind])
        if origin == "literal":
            self.lines.append(f"mov.{suffix} {target}, {value(self.chooser, int(suffix[1:])):#x};")
        elif origin == "uniform":
            self.lines.append(f"ld.param.{suffix} {target}, [uniform+{8 * slot}];")
        else:
            self.lines.append(f"ld.global.{suffix} {target}, [in+{8 * THREADS * slot}];")
        if kind in "pb":
            self.lines.append(f"setp.lt.s32 {name}, word, 20;" if kind == "p" else f"cvt.u8.u32 {name}, word;")
        return name

    def add(self, text, may_guard=False):
        for statement in text.split("; "):
            self._add_one(statement, may_guard and statement == text)

    def _add_one(self, statement, may_guard):
        head, _, rest = statement.partition(",")
        rest = ptx.filled(rest, self.source)
        results = []

        def result(kind):
            results.append(self.register(kind))
            return results[-1]

        head = ptx.filled(head, result)
        if may_guard and ".sync" not in head and all(name[0] in "hrl" for name in results):
            for name in results:
                self.lines.append(f"mov.{ptx.TYPES[name[0]]} {name}, {self.source(name[0])};")
            head = f"@{self.source('p')} {head}"
        self.lines.append(f"{head},{rest};")
        self.results += results

    def body(self):
        unused = [name for name in self.results if name not in self.used]
        for slot, name in enumerate(unused[-OUTPUTS:]):
            place = f"[out+{8 * THREADS * slot}]"
            suffix = ptx.TYPES[name[0]]
            store = f"@{name} st.global.b32 {place}, 1;" if name[0] == "p" else f"st.global.{suffix} {place}, {name};"
            self.lines.append(store)
        return " ".join(self.lines)


def _alone(text, variant, seed):
    """Return a program of one statement, with one of the mixes of operands in `_ORIGINS`."""
    chooser = random.Random(f"{text} {variant} {seed}")
    writer = _Writer(chooser, _ORIGINS[variant])
    writer.add(text)
    return Program(writer.body(), chooser.getrandbits(16))


@functools.cache
def statements():
    """Return the statements that only compute and that ptxas accepts for Hopper."""
    texts = [text for text in ptx.statements() if not _NOT_ONLY_COMPUTING.search(text)]
    texts += ptx.statements("ordinary.txt")
    lines = [_alone(text, 0, 0).entry(f"k{number}") for number, text in enumerate(texts)]
    images = ptx.assembled("sm_90a", lines)
    return sorted({texts[int(kernel.name[1:])] for image in images for kernel in cubin.kernels(image)})


@functools.cache
def _by_opcode(theme, has_floats):
    """Group statements by opcode. A chain draws opcodes first, so that the many forms of `cvt` do not fill it."""
    groups = collections.defaultdict(list)
    for text in statements():
        if re.search(theme, text) and (has_floats or not _FLOATING.search(text)):
            groups[text.partition(".")[0]].append(text)
    return list(groups.values())


def _chain(number, seed):
    """Return a program whose statements share a type and a few opcodes, since that is what the compiler fuses."""
    chooser = random.Random(f"{number} {seed}")
    theme = chooser.choice([*_THEMES, "", ""])
    groups = _by_opcode(theme, "f" in theme or chooser.random() < 0.3)
    groups = chooser.choices(groups, k=chooser.randint(2, 8))
    writer = _Writer(chooser, chooser.choice(_ORIGINS))
    for _ in range(chooser.randint(3, 10)):
        writer.add(chooser.choice(chooser.choice(groups)), may_guard=chooser.random() < 0.1)
    return Program(writer.body(), chooser.getrandbits(16))


def programs(chains, seed):
    """Yield each statement alone, with each mix of operands, and then `chains` chains of statements."""
    yield from (_alone(text, variant, seed) for text in statements() for variant in range(len(_ORIGINS)))
    yield from (_chain(number, seed) for number in range(chains))
