"""Kernels that launch kernels, straight from their source."""

import numpy as np
import pytest
from support import command, cuda

import warplens

SOURCE = """
__global__ void leaf(int* out, int stride) {
  out[threadIdx.x * stride] += threadIdx.x;
}
__global__ void k(int* out, int depth, int stride) {
  if (depth) k<<<1, 1>>>(out, depth - 1, stride);
  else leaf<<<1, 64>>>(out, stride);
}"""


@pytest.fixture(scope="module")
def kernel():
    return cuda(SOURCE)


def test_deep_nesting(kernel):
    kernel(2, 1, (out := np.zeros(64, np.int32), 1200, 1))
    assert (out == 2 * np.arange(64)).all()


def test_a_childs_finding_keeps_its_line_and_is_placed_at_the_call(kernel):
    assert kernel.check(1, 2, (np.zeros(64, np.int32), 1, 1)) == []
    found = kernel.check(1, 1, (np.zeros(64, np.int32), 1, 0))
    assert {(finding.kind, finding.source.line) for finding in found} == {("race", 3)}
    code = kernel.internal.info.code
    assert code.instructions[code.index_at[found[0].address]].form.opcode == "CALL"
    assert "in leaf" in found[0].message


def test_a_childs_fault_names_both_kernels(kernel):
    with pytest.raises(warplens.KernelFault, match=r"in leaf.*thread \(32, 0, 0\).*call at 0x\w+ in k") as caught:
        kernel(1, 1, (np.zeros(64, np.int32), 1, 2))
    assert (caught.value.kind, caught.value.thread) == ("out-of-bounds", (0, 0, 0))


def test_all_grids_share_one_budget(kernel):
    with pytest.raises(warplens.KernelFault) as caught:
        kernel(1, 1, (np.zeros(64, np.int32), -1, 1), max_instructions=5000)
    assert caught.value.kind == "budget"


def test_time_is_refused(kernel):
    with pytest.raises(warplens.UnsupportedError, match="launches kernels"):
        kernel.time(1, 1, (np.zeros(64, np.int32), 0, 1))


def test_a_grids_handle_needs_a_cooperative_launch():
    text = "__global__ void k() { cudaCGSynchronize(cudaCGGetIntrinsicHandle(cudaCGScopeGrid), 0); }"
    kernel = cuda(text, options=["-rdc=true"])
    assert kernel.check() == []
    kernel(3, 40, cooperative=True)
    with pytest.raises(warplens.KernelFault, match="needs a cooperative launch"):
        kernel(3, 40)


def test_the_calls_are_named_in_pseudocode_and_a_childs_finding_is_in_the_report(kernel, tmp_path, capsys):
    path = tmp_path / "nested.cu"
    path.write_text(SOURCE)
    status, out, _ = command(capsys, "explain", path, "-k", "k", "--only", "pseudocode")
    assert status == 0 and "__cudaCDP2LaunchDeviceV2(" in out
    assert "which this call launches" in kernel.report(1, 1, (np.zeros(64, np.int32), 1, 0))
