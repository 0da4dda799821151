"""Code compiles for processors that the tests may not be running on."""

import re

import llvmlite.binding as llvm
import pytest
from support import golden_kernel, listing

from warplens.codegen import helpers
from warplens.codegen.compiler import KernelCompiler
from warplens.codegen.variants import BASELINE, Specialization
from warplens.native import jit
from warplens.native.host import Host
from warplens.native.writer import module

HOSTS = {
    0x3E: Host("x86_64-unknown-linux-gnu", "x86-64-v4", "+avx2,+avx512f"),
    0xB7: Host.baseline("aarch64"),
}


@pytest.mark.parametrize("machine", HOSTS, ids=["avx512", "arm"])
@pytest.mark.parametrize("name", ["apps_sgemm_tiled", "apps_nbody", "warp_shuffle", "float_f32_add"])
@pytest.mark.parametrize(
    ("variant", "is_whole"), [(None, True), (Specialization((16, 16, 1)), True), (Specialization((64, 1, 1)), False)]
)
def test_a_kernel_and_its_helpers_compile(machine, name, variant, is_whole):
    flow, host = golden_kernel(name).internal.facts.flow, HOSTS[machine]
    kernel = KernelCompiler(lambda: flow, keeps_all=False).write(flow.blocks, variant, is_whole, host)
    own = (symbol for symbol in sorted(kernel.imports) if not symbol.startswith(("warplens.", BASELINE)))
    needed = [helpers.write(symbol, host) for symbol in own]
    assert jit.object_code(module([kernel, *needed])[0], host)[18] == machine


def arm_assembly(*functions):
    return jit._target_machine(HOSTS[0xB7], False).emit_assembly(llvm.parse_assembly(module(functions)[0]))


@pytest.mark.parametrize("variant", [None, Specialization((32, 1, 1))])
@pytest.mark.parametrize(
    ("access", "order"),
    [
        ("LDG.E.STRONG.GPU R4, [R2.64]", ["bl LOAD.GLOBAL.4", "dmb ishld"]),
        ("LDG.E.64.STRONG.SYS R4, [R2.64]", ["bl STRONG_LOAD.GLOBAL.8", "dmb ishld"]),
        ("ST.E.128.STRONG.GPU [R2.64], R4", ["dmb ish", "bl STRONG_STORE.GENERIC.16"]),
        ("LDG.E.64 R4, [R2.64]", ["bl LOAD.GLOBAL.8"]),
    ],
)
def test_arm_orders_the_accesses_through_which_blocks_communicate(access, order, variant):
    flow = listing(f"{access}\nEXIT").internal.facts.flow
    code = KernelCompiler(lambda: flow, keeps_all=True).write(flow.blocks, variant, True, HOSTS[0xB7])
    lines = (" ".join(line.split()) for line in arm_assembly(code).splitlines())
    assert [line for line in lines if re.match(r"dmb|bl [A-Z_]+\.G", line)] == order


@pytest.mark.parametrize(("name", "pair"), [("STRONG_LOAD.GLOBAL.16", "ldp"), ("STRONG_STORE.GLOBAL.16", "stp")])
def test_arm_moves_a_strong_access_of_16_bytes_as_one_pair(name, pair):
    """Only that form is single-copy atomic. The stack's own pairs are addressed from `sp` or `x29`."""
    assembly = arm_assembly(helpers.write(name, HOSTS[0xB7]))
    assert len(re.findall(rf"\t{pair}\tx\d+, x\d+, \[x\d+\]\n", assembly)) == 1
    assert not re.search(r"\t(ld|st)[234]\t", assembly)


def test_a_guarded_choice_of_bits_is_not_one_instruction_of_avx512():
    """LLVM 22 gives the masked form with an operand in memory a wrong table."""
    kernel = listing(
        """
        ISETP.LT.AND P0, PT, R0, 0x14, PT
        @P0 LOP3.LUT R1, R1, 0x80000000, R2, 0xb8, !PT
        STS [R0], R1
        EXIT"""
    )
    flow, host = kernel.internal.facts.flow, HOSTS[0x3E]
    code = KernelCompiler(lambda: flow, keeps_all=True).write(flow.blocks, Specialization((32, 1, 1)), True, host)
    assembly = jit._target_machine(host, False).emit_assembly(llvm.parse_assembly(module([code])[0]))
    choices = [line for line in assembly.splitlines() if "vpternlog" in line]
    assert choices and not any("{%k" in line for line in choices)
