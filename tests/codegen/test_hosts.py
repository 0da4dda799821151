"""Code compiles for processors that the tests may not be running on."""

import pytest
from support import golden_kernel

from warplens.codegen import helpers
from warplens.codegen.compiled import Compiled
from warplens.codegen.layout import layout_of
from warplens.codegen.variants import GENERAL, Tuning
from warplens.native import jit
from warplens.native.host import Host
from warplens.native.writer import module

HOSTS = {
    0x3E: Host("x86_64-unknown-linux-gnu", "x86-64-v4", "+avx2,+avx512f"),
    0xB7: Host("aarch64-unknown-linux-gnu", "generic", "+neon"),
}


@pytest.mark.parametrize("machine", HOSTS, ids=["avx512", "arm"])
@pytest.mark.parametrize("name", ["apps_sgemm_tiled", "apps_nbody", "warp_shuffle", "float_f32_add"])
@pytest.mark.parametrize(
    ("variant", "is_whole"), [(None, True), (Tuning((16, 16, 1)), True), (Tuning((64, 1, 1)), False)]
)
def test_a_kernel_and_its_helpers_compile(machine, name, variant, is_whole):
    flow, host = golden_kernel(name).internal.facts.flow, HOSTS[machine]
    kernel = Compiled(lambda: flow, layout_of(flow), name, keeps_all=False).write(flow.blocks, variant, is_whole, host)
    own = (symbol for symbol in sorted(kernel.imports) if not symbol.startswith(("warplens.", "table.", GENERAL)))
    needed = [helpers.write(symbol, host) for symbol in own]
    assert needed and jit.object_code(module([kernel, *needed])[0], host)[18] == machine
