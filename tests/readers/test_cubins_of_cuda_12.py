"""CUDA 12's cubins keep some facts in other places than CUDA 13's, and they read alike."""

import subprocess

import pytest
from support import TOOLKIT

from warplens.readers.binary.cubin import Cubin

ASSEMBLERS = {12: TOOLKIT.with_name("cuda_nvcc") / "bin/ptxas", 13: TOOLKIT / "bin/ptxas"}
PTX = ".version 8.0\n.target sm_75\n.address_size 64\n.visible .entry k() { bar.sync 9; ret; }"


@pytest.mark.skipif(not ASSEMBLERS[12].exists(), reason="needs CUDA 12")
@pytest.mark.parametrize("release", ASSEMBLERS)
@pytest.mark.parametrize("arch", ["sm_90", "sm_120"])
def test_barriers_and_the_virtual_architecture(tmp_path, release, arch):
    (tmp_path / "k.ptx").write_text(PTX)
    subprocess.run([ASSEMBLERS[release], f"-arch={arch}", "k.ptx", "-o", "k.cubin"], cwd=tmp_path, check=True)
    (kernel,) = Cubin((tmp_path / "k.cubin").read_bytes()).kernels()
    assert (kernel.barriers, kernel.virtual_arch) == (10, 75)
