"""The remedies in Triton and in Numba, applied to kernels that those compile. `test_races` has CUDA's."""

import functools
import runpy

import numpy as np
import pytest
from oracle import racing_pairs
from support import DATA, need_module

import warplens


@functools.cache
def program(language):
    need_module(language)
    return runpy.run_path(str(DATA / f"programs/{language}_remedies.py"))


@pytest.mark.parametrize("language", ["triton", "numba"])
def test_each_remedy_removes_its_race(language, tmp_path):
    def races(source, warps, fixed):
        path = tmp_path / f"{source.__name__}_{warps}_{fixed}"
        path.write_bytes(program(language)["build"](source, warps, fixed))
        [kernel] = warplens.load(path).values()

        def launch():
            return 2, 32 * warps, program(language)["arguments"](np.zeros((2, 1024), np.int32)), 64

        return kernel.check(*launch()), racing_pairs(kernel, *launch())

    for name, (source, remedy, warps) in program(language)["CASES"].items():
        findings, pairs = races(source, warps, fixed=False)
        assert pairs and findings and all(remedy in each.remedy for each in findings), (name, findings)
        assert races(source, warps, fixed=True) == ([], set()), name
