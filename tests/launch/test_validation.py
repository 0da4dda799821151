"""The rules for a launch's shape, which `exec` and the other verbs share."""

import numpy as np
import pytest

import warplens

PTX = """
.version 9.0
.target sm_90
.address_size 64
.visible .entry k(.param .u64 p) {directives} {{
  .reg .u64 a;
  .reg .u32 n;
  ld.param.u64 a, [p];
  mov.u32 n, %nctaid.x;
  st.global.u32 [a], n;
  mov.u32 n, %ntid.x;
  st.global.u32 [a+4], n;
  ret;
}}
"""
BLOCK_SIZE = ".blocksareclusters .reqntid 32, 1, 1 .reqnctapercluster 2, 1, 1"


def load(tmp_path, directives):
    path = tmp_path / "k.ptx"
    path.write_text(PTX.format(directives=directives))
    return warplens.load(path)["k"]


def sizes(tmp_path, directives, grid, block, **options):
    """Launch a kernel that has these directives, and return the widths of the grid and the block that it saw."""
    out = np.zeros(2, np.int32)
    load(tmp_path, directives)(grid, block, (out,), **options)
    return out.tolist()


@pytest.mark.parametrize("block", [1, 32])
def test_a_grid_counts_clusters_if_the_kernel_has_a_block_size(tmp_path, block):
    assert sizes(tmp_path, BLOCK_SIZE, 3, block) == [6, 32]


@pytest.mark.parametrize(
    ("directives", "grid", "block", "options", "message"),
    [
        (BLOCK_SIZE, 3, 64, {}, r"requires \(32, 1, 1\)"),
        (".explicitcluster", 2, 32, {}, "needs a cluster"),
        (".maxntid 32 .maxclusterrank 2", 4, 32, {"cluster": 4}, "blocks in a cluster is 4"),
        (".explicitcluster", 264, 1024, {"cluster": 8, "cooperative": True}, "must fit the GPU at once"),
    ],
)
def test_a_shape_that_a_gpu_refuses(tmp_path, directives, grid, block, options, message):
    with pytest.raises(warplens.InputError, match=message):
        sizes(tmp_path, directives, grid, block, **options)


@pytest.mark.parametrize(
    ("array", "box", "options", "message"),
    [
        (np.zeros((4, 64), np.uint8), (4, 128), {"element": "u4"}, "has no tensor maps with elements smaller"),
        (np.zeros((256, 256), np.float32), (256, 256), {}, "more than the shared memory"),
        (np.zeros((4, 16), np.int32), (4, 16), {"fill_nan": True}, "only floating-point"),
    ],
)
def test_a_tensor_map_that_the_driver_refuses(tmp_path, array, box, options, message):
    with pytest.raises(warplens.InputError, match=message):
        load(tmp_path, "")(1, 1, (warplens.TensorMap(array, box, **options),))
