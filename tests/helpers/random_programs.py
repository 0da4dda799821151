"""Random sm_90 listings that mix index arithmetic, guards, divergence, loops, barriers and memory.

A kernel takes (registers, memory, inputs). It ends by storing its registers, a row of them for each thread.
"""

import itertools
import random

WORDS = 4096
REGISTERS = 10
BLOCKS = [32, 64, 96, 40, 7, (16, 4), (16, 3), (8, 8), (8, 2, 4), (32, 2), (48, 2), (6, 10), (4, 16)]
EDGES = [0x7FFFFFF0, 0xFFFFFFF0, 0xFFF0, 0x3FFFFFF8, 0x38E38E39, 0xFFFFFFFF, 0xFFFF, 0xFFFFFFE0, 0x7FFFFFFF]
SOURCES = ["SR_TID.X", "SR_TID.X", "SR_TID.Y", "SR_TID.Z", "SR_LANEID", "SR_CTAID.X"]


class Program:
    """A listing in which R0 to R9 and P0 to P3 have data, R10 to R15 and P4 are scratch, and R20 is the thread."""

    def __init__(self, seed, may_fault=True):
        self.random, self.labels, self.may_fault = random.Random(seed), itertools.count(), may_fault
        self.block = self.random.choice(BLOCKS)
        self.text = " ;\n".join([*self.prologue(), *self.statements(0, 16), *self.epilogue()]).replace(": ;", ":")

    def register(self):
        return f"R{self.random.randrange(REGISTERS)}"

    def number(self):
        kind = self.random.random()
        return hex(self.random.choice(EDGES if kind < 0.2 else [1, 2, 3, 4, 8, 12, 15, 16, 31, 32, 33, 64, 256]))

    def operand(self):
        return self.register() if self.random.random() < 0.4 else self.number()

    def predicate(self):
        return self.random.choice(["", "!"]) + f"P{self.random.randrange(4)}"

    def guard(self):
        return f"@{self.predicate()} " if self.random.random() < 0.2 else ""

    def prologue(self):
        yield from ("S2R R20, SR_CTAID.X", "S2R R10, SR_TID.Z", "IMAD R20, R20, c[0x0][0x8], R10", "S2R R10, SR_TID.Y")
        yield from ("IMAD R20, R20, c[0x0][0x4], R10", "S2R R10, SR_TID.X", "IMAD R20, R20, c[0x0][0x0], R10")
        for number in range(REGISTERS - 2):
            yield f"S2R R{number}, {self.random.choice(SOURCES)}"
        yield from ("MOV R8, R20", "IMAD.WIDE R10, R20, 0x4, c[0x0][0x220]", "LDG.E R9, [R10.64]")
        for number in range(4):
            yield f"LOP3.LUT P{number}, RZ, R9, {1 << number:#x}, RZ, 0xc0, !PT"
        yield from ("LEA R10, R20, 0x400, 0x2", "STS [R10], R9")

    def epilogue(self):
        yield from ("P2R R12, PR, RZ, 0xf", f"IMAD.WIDE R10, R20, {4 * REGISTERS + 4:#x}, c[0x0][0x210]")
        for row, register in enumerate([*range(REGISTERS), 12]):
            yield f"STG.E [R10.64+{4 * row:#x}], R{register}"
        yield "EXIT"

    def statements(self, depth, count):
        kinds = [self.arithmetic] * 12 + [self.comparison] * 2 + [self.access] * 5 + [self.across_lanes]
        kinds += [self.choice, self.choice, self.loop] * (depth < 2) + [self.barrier_or_exit] * (depth == 0)
        for _ in range(count):
            yield from self.random.choice(kinds)(depth)

    def arithmetic(self, _):
        d, a, b, c, shift = self.register(), self.register(), self.operand(), self.register(), self.random.randrange(32)
        small, table = self.random.randrange(6), self.random.choice([0xC0, 0xC0, 0xFC, 0x3C, 0x0F, 0xF8, 0x78])
        choices = [
            [f"IADD3 {d}, {a}, {b}, RZ"],
            [f"IADD3 {d}, {a}, {b}, -{c}"],
            [f"IMAD {d}, {a}, {b}, {c}"],
            [f"IMAD {d}, {a}, c[0x0][0x228], {c}"],
            [f"LEA {d}, {a}, {b}, {small:#x}"],
            [f"LOP3.LUT {d}, {a}, {b}, {c}, {table:#x}, !PT"],
            [f"SHF.R.U32.HI {d}, RZ, {self.random.choice([small, shift]):#x}, {a}"],
            [f"SHF.R.S32.HI {d}, RZ, {shift:#x}, {a}"],
            [f"LEA.HI.SX32 {d}, {a}, {b}, {shift:#x}"],
            [f"IMAD.HI{self.random.choice(['', '.U32'])} {d}, {a}, {b}, RZ"],
            [f"IADD3 {d}, P4, {a}, {b}, RZ", f"IADD3.X {c}, RZ, {c}, RZ, P4, !PT"],
            [f"PRMT {d}, {a}, {self.random.choice([0x7710, 0x7770, 0x1032]):#x}, RZ"],
            [f"VIMNMX {d}, {a}, {b}, {self.predicate()}"],
            [f"SEL {d}, {a}, {b}, {self.predicate()}"],
            [f"S2R {d}, {self.random.choice(SOURCES)}"],
            [f"MOV {d}, {b}"],
            [f"FFMA {d}, {a}, {c}, {d}", f"FADD {c}, {d}, -{a}"],
        ]
        guard = self.guard()
        return [guard + line for line in self.random.choice(choices)]

    def comparison(self, _):
        test = self.random.choice(["LT", "GE", "NE"]) + self.random.choice(["", ".U32"])
        yield f"ISETP.{test}.AND P{self.random.randrange(4)}, PT, {self.register()}, {self.operand()}, PT"

    def across_lanes(self, _):
        mode = self.random.choice(["BFLY", "DOWN", "IDX"])
        yield f"SHFL.{mode} PT, {self.register()}, {self.register()}, {self.random.randrange(32):#x}, 0x1f"

    def access(self, _):
        """Write a memory access. Most are guarded by a test of the index; the rest may fault."""
        size, width = self.random.choice([(4, "")] * 4 + [(1, ".U8"), (2, ".S16"), (8, ".64"), (16, ".128")])
        index, data = self.register(), f"R{4 * self.random.randrange(2)}" if size > 4 else self.register()
        stride, offset = size * self.random.choice([1, 1, 1, 2, 3]), size * self.random.randrange(3)
        yield f"ISETP.LT.U32.AND P4, PT, {index}, {self.random.choice([40, WORDS * 4 // stride - 4]):#x}, PT"
        guard = "@P4 " if self.random.random() < 0.97 or not self.may_fault else ""
        if self.random.random() < 0.5:
            yield f"{self.random.choice([guard, ''])}IMAD.WIDE R10, {index}, {stride:#x}, c[0x0][0x218]"
            place, load, store = f"[R10.64+{offset:#x}]", f"LDG.E{width}", f"STG.E{width}"
        else:
            yield f"IMAD R10, {index}, {stride:#x}, RZ"
            place, load, store = f"[R10+{0x400 + offset:#x}]", f"LDS{width}", f"STS{width}"
        choices = [f"{load} {data}, {place}", f"{store} {place}, {data}"]
        choices += [f"ATOMS.ADD {data}, {place}, {index}"] * (load == "LDS")
        yield guard + self.random.choice(choices)

    def choice(self, depth):
        other, meet, after = (f".L{next(self.labels)}" for _ in range(3))
        yield from self.comparison(depth) if self.random.random() < 0.5 else ()
        yield from (f"BSSY B{depth}, `({after})", f"@{self.predicate()} BRA `({other})")
        yield from (*self.statements(depth + 1, 3), f"BRA `({meet})", f"{other}:", *self.statements(depth + 1, 2))
        yield from (f"{meet}:", f"BSYNC B{depth}", f"{after}:")

    def loop(self, depth):
        top, after, counter = f".L{next(self.labels)}", f".L{next(self.labels)}", f"R{14 + depth}"
        source = self.register() if self.random.random() < 0.5 else "RZ"
        yield from (f"LOP3.LUT {counter}, {source}, 0x3, RZ, 0xc0, !PT", f"BSSY B{depth}, `({after})", f"{top}:")
        yield from (*self.statements(depth + 1, 4), f"IADD3 {counter}, {counter}, 0x1, RZ")
        yield from (f"ISETP.LT.AND P4, PT, {counter}, 0x9, PT", f"@P4 BRA `({top})", f"BSYNC B{depth}", f"{after}:")

    def barrier_or_exit(self, _):
        yield "BAR.SYNC 0x0" if self.random.random() < 0.8 else f"@{self.predicate()} EXIT"


class PhasedProgram(Program):
    """Short phases between barriers, most of which all warps can run in lockstep. They race, so their order shows.

    R0 to R3 hold only indices. The clock is read at the end, and shows how many instructions have been counted.
    """

    def __init__(self, seed, may_fault=True):
        self.random, self.labels, self.may_fault = random.Random(seed), itertools.count(), may_fault
        self.block = self.random.choice([96, 128, 288, 1024, (16, 6), (8, 4, 4), (32, 3), (16, 17), (48, 2)])
        phases = [line for _ in range(5) for line in self.phase()]
        lines = [*self.prologue(), *phases, "CS2R.32 R0, SR_CLOCKLO", "BAR.SYNC 0x0", *self.epilogue()]
        self.text = " ;\n".join(lines).replace(": ;", ":")

    def index(self):
        return f"R{self.random.randrange(4)}"

    def register(self):
        return f"R{self.random.randrange(4, REGISTERS)}"

    def operand(self):
        return self.random.choice([self.index, super().operand])()

    def phase(self):
        kinds = [self.indexing, self.indexing, self.arithmetic, self.comparison, self.access, self.access, self.skip]
        lines = [line for _ in range(self.random.randrange(2, 6)) for line in self.random.choice(kinds)(0)]
        lines.append(f"BAR.SYNC {self.random.randrange(2):#x}")
        if self.random.random() < 0.6:
            return lines
        top = f".L{next(self.labels)}"
        count = ["UIADD3 UR4, UR4, 0x1, URZ", "ISETP.GT.AND P5, PT, R21, UR4, PT", f"@P5 BRA `({top})"]
        return ["UMOV UR4, URZ", "MOV R21, 0x3", f"{top}:", *lines, *count]

    def indexing(self, _):
        d, a, b = self.index(), self.index(), self.index()
        choices = [f"IADD3 {d}, {a}, {b}, RZ", f"IADD3 {d}, {a}, {self.number()}, RZ", f"MOV {d}, R20"]
        choices += [f"IADD3 {d}, {a}, c[0x0][0x228], RZ", f"S2R {d}, {self.random.choice(SOURCES)}"] * 2
        yield self.random.choice(choices)

    def compare_index(self, limits):
        relation = self.random.choice(["LT", "LT.U32"])
        yield f"ISETP.{relation}.AND P4, PT, {self.index()}, {self.random.choice(limits):#x}, PT"
        if self.random.random() < 0.3:
            relation = self.random.choice(["GE.AND", "LT.AND", "GE.OR", "LT.OR"])
            yield f"ISETP.{relation} P4, PT, {self.index()}, c[0x0][0x228], P4"

    def skip(self, depth):
        yield from self.compare_index([70, 300, 5000, 5000])
        if self.random.random() < 0.3:
            yield "@!P4 EXIT"
            return
        meet, after = (f".L{next(self.labels)}" for _ in range(2))
        yield from (f"BSSY B0, `({after})", f"@!P4 BRA `({meet})", *self.arithmetic(depth))
        yield from (f"{meet}:", "BSYNC B0", f"{after}:")

    def access(self, _):
        size, width = self.random.choice([(4, "")] * 3 + [(1, ".U8"), (8, ".64"), (16, ".128")])
        index, data = self.index(), "R4" if size > 4 else self.register()
        yield f"ISETP.LT.U32.AND P4, PT, {index}, {self.random.choice([90, *[WORDS * 4 // size - 1] * 3]):#x}, PT"
        guard = "@P4 " if self.random.random() < 0.95 or not self.may_fault else ""
        if self.random.random() < 0.5:
            yield f"{guard}IMAD.WIDE R10, {index}, {size:#x}, c[0x0][0x218]"
            place, load, store = "[R10.64]", f"LDG.E{width}", f"STG.E{width}"
        else:
            yield f"IMAD R10, {index}, {size:#x}, RZ"
            place, load, store = "[R10+0x400]", f"LDS{width}", f"STS{width}"
        choices = [[f"{load} {data}, {place}"], [f"{store} {place}, {data}"]]
        choices.append([*choices[0], f"IMAD {data}, {data}, 0x3, R20", *choices[1]])
        yield from (guard + line for line in self.random.choice(choices))


class LongProgram(Program):
    """So much arithmetic that optimized code loops over its lane groups. Its inputs are of every kind."""

    def __init__(self, seed):
        self.random, self.labels = random.Random(seed), itertools.count()
        self.may_fault = False
        self.block = self.random.choice([32, 64, (16, 4), (8, 8)])
        lines = [*self.prologue(), *(line for _ in range(3) for line in self.stretch()), *self.epilogue()]
        self.text = " ;\n".join([*lines, *["NOP"] * 1024])

    def stretch(self):
        yield from (f"IADD3 R{number}, R{number}, R9, RZ" for number in range(2, REGISTERS - 1))
        yield from (line for kind in (self.comparison, self.access, self.across_lanes) for line in kind(0))
        for _ in range(25):
            a, b, c, d = (self.register() for _ in range(4))
            yield from (f"IADD3 {a}, {a}, {b}, {c}", f"SHF.L.W.U32.HI {b}, {a}, {self.random.randrange(32):#x}, {a}")
            yield from (*self.arithmetic(0), f"IADD3 {d}, {d}, {a}, {self.operand()}")
        yield "BAR.SYNC 0x0"
