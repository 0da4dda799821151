"""The rules for undefined bits, against the evaluator.

Each lane of an evaluation tries one setting of the undefined bits. There are at most five, so 32 lanes try them all.
"""

import functools
import operator
import random

import numpy as np
import pytest
from random_expressions import OPERATIONS, Expressions, bits
from support import cuda, golden_kernel, listing

import warplens
from warplens.checks.dynamic.instrument import CheckerInstrument
from warplens.checks.dynamic.shadows import Shadows
from warplens.ir import ops, warp
from warplens.ir.effects import ShadowWrite, Write
from warplens.ir.evaluator import evaluate
from warplens.ir.nodes import leaf, walk
from warplens.ir.ops import LaneScope
from warplens.ir.types import U32
from warplens.ir.values import FALSE, Value, leading_zeros
from warplens.isa import lift

A = Value(leaf(ops.FORMAL, U32, 0, uniform=False), U32)


def claimed_shadow(root, values, undefined):
    """Evaluate the shadow that the rules derive, given each input's values and undefined bits."""
    shadows = Shadows((), lambda source: FALSE)
    leaves = {warp.ACTIVE.node: 1, **values}
    for number, (node, mask) in enumerate(undefined.items()):
        shadow = leaf(ops.FORMAL, node.type.raw, ("shadow", number), uniform=False)
        shadows.known[node] = Value(shadow, node.type.raw)
        leaves[shadow] = mask
    return evaluate(shadows.of(root).node, leaves)


def claimed_and_true(rng, root, garbage, fixed=None):
    """Make five bits of the inputs in `garbage` undefined. Return the shadow in each lane, and the bits that vary."""
    inputs = [node for node in walk([root]) if node.op in (ops.FORMAL, ops.REGISTER)]
    values = {node: [(fixed or {}).get(node, bits(rng, node.type))] * 32 for node in inputs}
    undefined = dict.fromkeys(garbage, 0)
    near = rng.choice([0, 30, rng.randrange(64)])
    for choice in range(5 if garbage else 0):
        node = rng.choice(garbage)
        bit = 1 << (near + rng.choice([0, 0, 1, 2, rng.randrange(64)])) % node.type.bits
        undefined[node] |= bit
        values[node] = [value ^ bit * (lane >> choice & 1) for lane, value in enumerate(values[node])]
    results = evaluate(root, {warp.ACTIVE.node: 1, **values})
    return claimed_shadow(root, values, undefined), functools.reduce(operator.or_, (r ^ results[0] for r in results))


def assert_exact(root, garbage, fixed=dict, trials=40):
    rng = random.Random(1)
    for _ in range(trials):
        claimed, true = claimed_and_true(rng, root, garbage, fixed())
        assert set(claimed) == {true}


@pytest.mark.parametrize("op", [op for op in OPERATIONS if op.scope is LaneScope.LANE], ids=str)
def test_no_bit_that_can_vary_is_called_defined(op):
    operations = [each for each in OPERATIONS if each.scope is LaneScope.LANE and "F" not in each.signature]
    for seed in range(40):
        maker = Expressions(seed, operations)
        if root := maker.operation(op, 1 + seed % 3):
            garbage = [node for node in walk([root]) if node.op is ops.FORMAL]
            claimed, true = claimed_and_true(maker.rng, root, garbage)
            assert all(true & ~each == 0 for each in claimed), seed


def test_any_logic_of_four_inputs_is_exact():
    rng = random.Random(0)
    inputs = [Value(leaf(ops.FORMAL, U32, number, uniform=False), U32) for number in range(4)]
    for _ in range(150):
        terms = [rng.choice([each, ~each]) for each in rng.choices(inputs, k=7)]
        while len(terms) > 1:
            terms.append(rng.choice([operator.and_, operator.or_, operator.xor])(terms.pop(0), terms.pop(0)))
        assert_exact(terms[0].node, [node for node in walk([terms[0].node]) if node.op is ops.FORMAL], trials=3)


def written_by(line, arch):
    """Return the values that an instruction writes, and the leaves of the registers that it reads, by name."""
    kernel = listing(f"{line};\nEXIT;", arch).internal.info
    meaning = lift(kernel.code.instructions[0], kernel.arch)
    values = [effect.value for effect in meaning.effects if isinstance(effect, Write)]
    return values, {str(node.detail): node for node in walk(values) if node.op is ops.REGISTER}


def test_every_table_of_lop3_is_exact():
    for table in range(256):
        [value], registers = written_by(f"LOP3.LUT R0, R1, R2, R3, {table:#x}, !PT", "sm_90")
        assert_exact(value, list(registers.values()), trials=4)


# R1 and R2 are partly undefined. R3 is defined, and has one of the values that are given.
PLACES = [0, 1, 5, 8, 24, 31, 32, 40]
FIELDS = [0x800, 0x408, 0x101F, 0x2000]
POWERS = [0, 1, 4, 0x10000, 1 << 30]
EXACT = [
    ("LOP3.LUT P0, R0, R1, R3, R2, 0xe2, !PT", "sm_90", [0xFF, 0xFF00, 0]),
    ("PRMT R0, R1, R3, R2", "sm_90", [0x7604, 0x3210, 0x8880, 0xC4B3]),
    ("PRMT R0, R1, 0x5410, R2", "sm_90", [0]),
    ("SHF.L.U32.HI R0, R1, R3, R2", "sm_90", PLACES),
    ("SHF.R.W.U32 R0, R1, R3, R1", "sm_90", PLACES),
    ("SHF.R.S32.HI R0, RZ, R3, R1", "sm_90", PLACES),
    ("SHF.R.S64 R0, R1, R3, R2", "sm_90", PLACES),
    ("SGXT R0, R1, R3", "sm_90", PLACES),
    ("SGXT.U32 R0, R1, R3", "sm_90", PLACES),
    ("BREV R0, R1", "sm_90", [0]),
    ("IMAD R0, R1, R3, R2", "sm_90", POWERS),
    ("IMAD.U32 R0, R1, 0x10000, R2", "sm_90", [0]),
    ("IMAD.WIDE.U32 R4, R1, R3, RZ", "sm_90", POWERS),
    ("IMAD.WIDE R4, R1, R3, RZ", "sm_90", POWERS),
    ("IMAD.HI.U32 R0, R1, 0x100, RZ", "sm_90", [0]),
    ("IADD3 R0, P0, R1, R2, RZ", "sm_90", [0]),
    ("IADD3 R0, P0, R1, R1, RZ", "sm_90", [0]),
    ("IADD3 R0, R1, -R2, RZ", "sm_90", [0]),
    ("IADD3.X R0, R1, ~R2, RZ, P0, !PT", "sm_90", [0]),
    ("LEA R0, P0, R1, R2, 0x8", "sm_90", [0]),
    ("LEA.HI R0, R1, R2, RZ, 0x8", "sm_90", [0]),
    ("ISETP.GE.AND P0, PT, R1, R2, PT", "sm_90", [0]),
    ("ISETP.GT.U32.AND P0, PT, R1, R2, PT", "sm_90", [0]),
    ("ISETP.NE.AND P0, PT, R1, R2, PT", "sm_90", [0]),
    ("BFI R0, R1, R3, R2", "sm_52", FIELDS),
    ("BFE R0, R1, R3", "sm_52", FIELDS),
    ("BFE.U32 R0, R1, R3", "sm_52", FIELDS),
]


@pytest.mark.parametrize(("line", "arch", "amounts"), EXACT, ids=[row[0] for row in EXACT])
def test_an_instruction_that_moves_bits_is_exact(line, arch, amounts):
    values, registers = written_by(line, arch)
    rng = random.Random(2)
    for value in values:
        garbage = [node for node in walk([value]) if node in (registers.get("R1"), registers.get("R2"))]
        assert_exact(value, garbage, lambda: {registers.get("R3"): rng.choice(amounts)})


def test_leading_zeros_are_defined_unless_they_can_vary():
    rng = random.Random(3)
    for _ in range(100):
        claimed, true = claimed_and_true(rng, leading_zeros(A).node, [A.node])
        assert {bool(each) for each in claimed} == {bool(true)}


ACROSS_LANES = {
    "and": (warp.reduce(ops.AND, A), True),
    "or": (warp.reduce(ops.OR, A), True),
    "xor": (warp.reduce(ops.XOR, A), True),
    "ballot": (warp.ballot(A.bit(1)), True),
    "first": (warp.first(A, warp.LANE > 2), True),
    "shuffle": (warp.from_lane(A, warp.LANE ^ 5), True),
    "permute": (warp.permuted(A, lambda lane: 31 - lane), True),
    "sum": (warp.reduce(ops.ADD, A), False),
    "match": (warp.matching(A), False),
}


@pytest.mark.parametrize("name", ACROSS_LANES)
def test_an_operation_across_lanes(name):
    value, is_exact = ACROSS_LANES[name]
    rng = random.Random(4)
    for _ in range(20):
        words = [rng.choice([0, 15])] * 32
        words[rng.randrange(32)] = rng.randrange(16)
        places = [(rng.randrange(8), 1 << rng.randrange(4)) for _ in range(3)]
        masks = [functools.reduce(operator.or_, (b for at, b in places if at == lane), 0) for lane in range(32)]
        first = evaluate(value.node, {A.node: words})
        true = [0] * 32
        for setting in range(8):
            changed = list(words)
            for choice, (lane, bit) in enumerate(places):
                changed[lane] ^= bit * (setting >> choice & 1)
            results = evaluate(value.node, {A.node: changed})
            true = [so_far | a ^ b for so_far, a, b in zip(true, first, results, strict=True)]
        claimed = claimed_shadow(value.node, {A.node: words}, {A.node: masks})
        assert claimed == true if is_exact else all(t & ~c == 0 for t, c in zip(true, claimed, strict=True))


DIGIT_IN_GARBAGE = """
__global__ void k(int* out, int put_at, int taken_at) {
  __shared__ unsigned garbage[32], words[32];
  if (put_at > 31) garbage[threadIdx.x] = 1;
  unsigned word, digit;
  asm("bfi.b32 %0, %1, %2, %3, 8;" : "=r"(word) : "r"(threadIdx.x), "r"(garbage[31 - threadIdx.x]), "r"(put_at));
  words[threadIdx.x] = word;
  __syncthreads();
  asm("bfe.u32 %0, %1, %2, 8;" : "=r"(digit) : "r"(words[31 - threadIdx.x]), "r"(taken_at));
  out[digit % 32] = 1;
}
"""


def test_a_field_that_is_put_into_garbage_is_defined_and_its_neighbour_is_not():
    kernel = cuda(DIGIT_IN_GARBAGE)
    assert not kernel.check(1, 32, (np.zeros(32, np.int32), 8, 8))
    assert "uninitialized" in {finding.kind for finding in kernel.check(1, 32, (np.zeros(32, np.int32), 8, 7))}


@pytest.mark.parametrize("name", ["apps_nbody", "apps_sha256", "warp_shuffle", "approx_libm_pow_f32"])
def test_a_shadow_write_is_zero_if_the_shadows_that_it_uses_are(name):
    """The interpreter relies on this to skip it."""
    kernel = golden_kernel(name).internal
    instrument = CheckerInstrument(kernel.info, lambda: kernel.facts, False, False, True)
    effects = (effect for meaning in instrument.apply(kernel.facts.flow) for effect in meaning.effects)
    shadows = dict.fromkeys(effect.value for effect in effects if isinstance(effect, ShadowWrite))
    rng = random.Random(0)
    for root in list(shadows)[:: len(shadows) // 40 + 1]:
        leaves = (node for node in walk([root]) if not node.args and node.op not in (ops.CONSTANT, ops.LANE))
        values = {n: 0 if n.op is ops.REGISTER and n.detail.copy else rng.getrandbits(n.type.bits) for n in leaves}
        assert not any(evaluate(root, values))
    assert shadows


INSERTIONS = {
    "by_logic": "words[t] = old ^ (old ^ field << at ^ t << at) & mask << at & ~(t << 20)",
    "by_shifts": "words[t] = old ^ ((old >> at ^ field) & mask) << at",
    "by_fixed_shifts": "words[t] = old ^ ((old >> 8 ^ field) & 255) << 8",
    "by_clearing": "words[t] = old ^ old & mask << at | (field & mask) << at",
    "by_atomics": "atomicAnd((unsigned*)words + t, ~(mask << at)), atomicOr((unsigned*)words + t, field << at)",
    "by_exchange": "atomicExch((unsigned*)words + t, old & ~(mask << at) | field << at)",
    "by_subtracting": "words[t] = old - (old & mask << at) + (field << at)",
    "by_subtracting_last": "words[t] = old + (field << at) - (old & mask << at)",
    "by_a_difference": "words[t] = old + (field - (old >> at & mask) << at)",
    "by_a_product": "words[t] = old - (old >> 8 & 255) * 256 + field * 256",
    "in_64_bits": "u64 wide = u64(words[t + 32]) << 32 | old, part = wide & u64(mask) << at + 32 | wide & ~0u;"
    "words[t] = (wide - part >> 32) + (field << at)",
    "across_a_branch": "unsigned change = (old ^ field << at) & mask << at;"
    "if (t % 3) out[t + 32] /= mask; words[t] = old ^ change",
    "across_a_loop": "unsigned part = old & mask << at;"
    "for (int i = 0; i < at; i++) words[32 + t] = i; words[t] = old - part + (field << at)",
    "on_either_path": "unsigned change; if (t % 3) change = (old ^ out[t + 32] / mask << at) & mask << at;"
    "else change = ((old >> at ^ field) & mask) << at; words[t] = old ^ change",
    "under_a_guard": "words[t] = 1 << at; if (t % 3) words[t] = old ^ ((old >> at ^ field) & mask) << at;"
    "else words[t] = old - (old & mask << at)",
    "misplaced_on_one_path": "unsigned change = old & mask << at; if (t % 3) change = words[t + 32] & mask << at;"
    "words[t] = old ^ change",
    "misplaced_in_a_loop": "unsigned part = old & mask << at;"
    "for (int i = 7; i < at; i++) old = words[32 + t]; words[t] = old - part",
    "misplaced_in_a_sum": "words[t] = old + (old & mask << at) - field",
    "misplaced": "words[t] = old ^ ((old >> at ^ field) & mask) << at + 1 >> 1 ^ old >> 1 & mask << at",
}


@functools.cache
def insertions(arch, *options):
    kernels = (
        f"""__global__ void {name}(unsigned* out, unsigned mask, int at, int taken_at) {{
          __shared__ volatile unsigned words[64];
          using u64 = unsigned long long;
          unsigned t = threadIdx.x, old = words[t], field = out[t];
          {statement};
          out[t] = words[t] >> taken_at & mask;
        }}"""
        for name, statement in INSERTIONS.items()
    )
    return warplens.loads("\n".join(kernels), arch, options=options)


@pytest.mark.parametrize("build", [("sm_90",), ("sm_90", "-G"), ("sm_120",)], ids=" ".join)
@pytest.mark.parametrize("name", INSERTIONS)
def test_undefined_bits_cancel_across_instructions_and_no_others_do(name, build):
    def kinds(taken_at):
        found = insertions(*build)[name].check(1, 32, (np.arange(64, dtype=np.uint32), 255, 8, taken_at))
        return [each.kind for each in found]

    assert kinds(8) == ["uninitialized"] * name.startswith("misplaced")
    assert kinds(7) == kinds(9) == ["uninitialized"]


def chain_of_logic(rng):
    amount = rng.choice(["R9", "0x4"])
    right = f"SHF.R.U32.HI R5, RZ, {amount}, R5"
    left = f"SHF.L.U32 R5, R5, {rng.choice([amount, amount, '0x3'])}, RZ"
    mix = f"LOP3.LUT R5, R5, R8, R9, {rng.choice([0x48, 0x96, 0xC0, 0xFC]):#x}, !PT"
    return [mix, "MOV R8, 0x3f3", *rng.choice([[], [right, mix, left], [left, right]]), XOR]


def chain_with_sums_and_paths(rng):
    """Steps may be skipped by a guard or a branch, and may replace the garbage or the part that is taken from it."""
    steps = [f"ISETP.{rng.choice(['EQ', 'NE'])}.AND P{n}, PT, R9, 0x4, PT" for n in range(2)]
    parts = ["LOP3.LUT R5, R5, R8, RZ, 0xc0, !PT", "LOP3.LUT R5, R4, 0x3f, RZ, 0xc0, !PT", "MOV R5, R4", "MOV R8, 0x1f"]
    others = ["SHF.R.U32.HI R4, RZ, 0x1, R4", "IADD3 R5, R5, R9, RZ", "LOP3.LUT R5, R5, 0x10, RZ, 0x3c, !PT"]
    for label in range(3):
        step, guard = rng.choice(3 * parts + others), rng.choice(["@P0", "@!P0", "@P1"])
        steps += rng.choice([[step], [f"{guard} {step}"], [f"{guard} BRA `(after{label})", step, f"after{label}:"]])
    borrow = "IADD3 RZ, P2, R4, -R5, RZ; SEL R5, RZ, 0x10, P2"
    sums = ["IADD3 R5, R4, -R5, RZ", "IADD3 R5, -R4, R5, R9", "IADD3 R5, R4, R5, RZ", "LEA R5, -R5, R4, 0x1", borrow]
    return [
        *steps,
        rng.choice([XOR, f"@P0 {XOR}", f"@P0 {sums[0]}", "IADD3 R5, R9, -R5, RZ; IADD3 R5, R5, R4, RZ", *sums]),
    ]


XOR = "LOP3.LUT R5, R4, R5, RZ, 0x3c, !PT"


@pytest.mark.parametrize("make_chain", [chain_of_logic, chain_with_sums_and_paths])
def test_no_cancellation_defines_a_bit_that_can_vary(make_chain, count=30):
    """A random chain runs on garbage, and again on 32 values that the garbage could have."""
    setup = "S2R R0, SR_TID.X; LDC.64 R2, c[0x0][0x210]; IMAD.WIDE.U32 R2, R0, 0x4, R2; ULDC.64 UR4, c[0x0][0x208]"
    end = "LOP3.LUT R5, R5, 0x30, RZ, 0xc0, !PT; STG.E.U8 desc[UR4][R2.64], R5; MOV R20, RZ; EXIT"
    rng = random.Random(1)
    defined = 0
    for _ in range(count):
        chain = "; ".join(["MOV R8, 0xff0; MOV R9, 0x4; MOV R5, R4", *make_chain(rng)])
        texts = (
            f"LDC R1, c[0x0][0x28]; {setup}; {load}; {chain}; {end}" for load in ("NOP", "LDG.E R4, desc[UR4][R2.64]")
        )
        garbage, known = (listing(text.replace("; ", "\n"), "sm_90") for text in texts)
        if not garbage.check(1, 32, [np.zeros(32, np.uint32)]):
            values = np.array([rng.getrandbits(32) for _ in range(32)], np.uint32)
            known(1, 32, [values])
            assert len(set(values & 255)) == 1, chain
            defined += 1
    assert count / 6 < defined < 5 * count / 6


@pytest.mark.parametrize(("test", "expected"), [("EQ", []), ("NE", ["uninitialized"])])
def test_a_difference_that_its_guard_skips_leaves_its_operand_undefined(test, expected):
    text = f"""LDC.64 R2, c[0x0][0x210]; ULDC.64 UR4, c[0x0][0x208]; ISETP.{test}.AND P0, PT, RZ, RZ, PT
        LOP3.LUT R5, R4, 0xff, RZ, 0xc0, !PT; @P0 IADD3 R4, R4, -R5, RZ; STG.E.U8 desc[UR4][R2.64], R4; EXIT"""
    kernel = listing(f"LDC R1, c[0x0][0x28]; {text}".replace("; ", "\n"), "sm_90")
    assert [each.kind for each in kernel.check(1, 1, [np.zeros(1, np.uint8)])] == expected
