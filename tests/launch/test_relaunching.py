"""A launch that follows one of the same shape behaves as a first launch does."""

import weakref

import numpy as np
import pytest

import warplens
from warplens.errors import ArgumentWarning, InputError, KernelFault

SOURCE = """
__global__ void copy(float* out, const float* in, float factor, int at) { out[at] = factor * in[threadIdx.x]; }
__global__ void leftover(int* out) { __shared__ volatile int kept; *out = kept; kept = 7; printf("%d", *out); }
"""


@pytest.fixture(scope="module")
def module():
    return warplens.loads(SOURCE)


@pytest.fixture
def copy(module):
    """The kernel, straight after a valid launch."""
    kernel = module["copy"]
    kernel(1, 1, (floats(0, 0), floats(1, 2), 0.0, 0))
    return kernel


def floats(*values):
    return np.array(values, np.float32)


def test_new_buffers_and_numbers_are_used(copy):
    outs = [floats(9, 9) for _ in range(4)]
    for out, factor, at in zip(outs, (-0.0, 2.0, np.float32(3), np.float32(4)), (0, 1, 1, 0), strict=True):
        copy(1, 1, (out, floats(5, 0), factor, at))
    assert np.array(outs).tobytes() == floats(-0.0, 9, 9, 10, 9, 15, 20, 9).tobytes()


def test_views_that_now_overlap_share_a_buffer(copy):
    whole = floats(1, 2, 3)
    copy(1, 1, (whole[:2], whole[1:], 5.0, 2))
    assert whole.tolist() == [1, 2, 10]


def test_a_fault_names_the_new_buffer_and_spoils_no_later_launch(copy):
    with pytest.raises(KernelFault, match=r"argument 0 \(f32\[1\]\)"):
        copy(1, 1, (floats(0), floats(1, 2), 1.0, 1))
    copy(1, 1, (out := floats(0, 0), floats(1, 2), 1.0, 1))
    assert out[1] == 1


@pytest.mark.parametrize(
    ("grid", "out", "message"),
    [
        (1.0, floats(0, 0), "expected a whole number"),
        (1, floats(0, 0, 0, 0)[::2], "not contiguous"),
        (1, np.frombuffer(bytes(8), np.float32), "read-only"),
        (1, np.zeros(2, ">f4"), "byte order"),
    ],
)
def test_what_only_resembles_the_last_launch_is_refused(copy, grid, out, message):
    with pytest.raises(InputError, match=message):
        copy(grid, 1, (out, floats(1, 2), 0.0, 0))


@pytest.mark.parametrize(("out", "factor"), [(np.zeros(2, np.int32), 0.0), (floats(0, 0), np.uint32(1))])
def test_a_warning_is_given_every_time(copy, out, factor):
    for _ in range(2):
        with pytest.warns(ArgumentWarning):
            copy(1, 1, (out, floats(1, 2), factor, 0))


def test_no_argument_is_kept_alive(copy):
    copy(1, 1, (out := floats(0, 0), out, 0.0, 0))
    reference = weakref.ref(out)
    del out
    assert reference() is None


def test_shared_memory_and_callbacks_start_afresh(module):
    first, second = [], []
    for printed in (first, second):
        module["leftover"](1, 1, [np.ones(1, np.int32)], output=printed.append)
    assert first == second == ["0"]
