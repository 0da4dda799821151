"""Code compiles for processors that the tests may not be running on."""

import pytest
from support import golden_kernel

from warplens.analysis.liveness import EVERYTHING
from warplens.codegen import helpers, jit, region
from warplens.codegen.host import Host
from warplens.codegen.writer import module

HOSTS = {
    0x3E: Host("x86_64-unknown-linux-gnu", "x86-64-v4", "+avx2,+avx512f"),
    0xB7: Host("aarch64-unknown-linux-gnu", "generic", "+neon"),
}


@pytest.mark.parametrize("machine", HOSTS, ids=["avx512", "arm"])
@pytest.mark.parametrize("name", ["apps_sgemm_tiled", "warp_shuffle", "float_f32_add"])
def test_a_kernel_and_its_helpers_compile(machine, name):
    flow, host = golden_kernel(name)._facts.flow, HOSTS[machine]
    kernel = region.Region(flow, [(block, EVERYTHING) for block in flow.blocks], host, None).write()
    needed = [helpers.write(symbol, host) for symbol in sorted(kernel.imports) if not symbol.startswith("warplens.")]
    assert needed and jit.object_code(module([kernel, *needed])[0], host)[18] == machine
