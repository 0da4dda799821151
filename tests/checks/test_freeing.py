"""A watched launch's memory is freed when the launch ends. The garbage collector may not run for thousands more."""

import weakref

import numpy as np
import pytest

import warplens
from warplens import collector
from warplens.checks.dynamic.layout import CheckerMemory

SOURCE = """
__global__ void child(int* x) { x[threadIdx.x] = 1; }
__global__ void k(int* x, int how) {
  int* own = (int*)malloc(64);
  own[how] = how;
  x[how == 1 ? 0 : how == 2 ? 1 << 20 : threadIdx.x] = threadIdx.x;
  __syncthreads();
  if (how == 3 && !threadIdx.x) child<<<1, 32>>>(x);
  if (how != 4) free(own);
}"""


@pytest.fixture(scope="module")
def kernel():
    return warplens.loads(SOURCE, "sm_90")["k"]


@pytest.mark.parametrize("floats", [False, True])
@pytest.mark.parametrize(("how", "kinds"), list(enumerate([[], ["race"], ["out-of-bounds"], [], ["leak"]])))
def test_findings_keep_neither_the_arguments_nor_the_checker(kernel, how, kinds, floats, monkeypatch):
    references = []
    initialize = CheckerMemory.__init__

    def noted(memory, *arguments):
        references.append(weakref.ref(memory))
        initialize(memory, *arguments)

    monkeypatch.setattr(CheckerMemory, "__init__", noted)
    with collector.paused():
        references.append(weakref.ref(values := np.zeros(64, np.int32)))
        found = kernel.check(1, 64, [values, how], floats=floats)
        del values
        assert len(references) == 2 + (how == 3)
        assert not [each for reference in references if (each := reference()) is not None]
    assert [each.kind for each in found] == kinds
