"""`warplens.record` around calls of kernels, and the launches that it keeps. tests/dropin has those of a program."""

import json
import sys
import zipfile

import numpy as np
import pytest
from support import DATA, RECORDED, command

import warplens
from warplens.api.keeping import Keeper

SOURCE = """
__device__ int calls;
__constant__ float factor = 2;
__global__ void scale(float* y) { y[blockIdx.x * 32 + threadIdx.x] *= factor; atomicAdd(&calls, 1); }
__global__ void count(int* out) { *out = calls; }
__global__ void collide(int* out) { *out = threadIdx.x; }
__global__ void gather(float* out, float** rows) { out[threadIdx.x] = rows[threadIdx.x][1]; }
__global__ void sample(float* out, cudaTextureObject_t t) { out[threadIdx.x] = tex1D<float>(t, threadIdx.x); }
"""


@pytest.fixture
def module():
    return warplens.loads(SOURCE, "sm_90a", compiler="nvrtc")


def test_every_verb_starts_from_the_memory_before_the_launch_and_leaves_the_programs_alone(module):
    y = np.ones(64, np.float32)
    with warplens.record() as launches:
        module["scale"](2, 32, [y])
    [launch] = launches
    assert (launch.kernel.name, launch.grid, launch.block) == ("scale", (2, 1, 1), (32, 1, 1))
    assert launch.check() == [] and str(launch.check()) == "no findings"
    assert launch.stats().global_store_sectors == 8 and "global store sectors" in str(launch.stats())
    assert 1 < launch.time().microseconds < 20 and "cycles" in str(launch.time())
    assert "EXIT" in launch.trace(blocks=1)[-1].text and "scale" in str(launch.explain())
    assert launch.debug().memory("arg0", np.float32).tolist() == [1] * 64
    assert "<html" in launch.report() and "<iframe" in launch.report()._repr_html_()
    assert launch.run()[0].tolist() == y.tolist() == [2] * 64
    assert launch.arrays()[0].tolist() == [1] * 64 and module.variable("calls", np.int32) == 64


def test_a_launch_keeps_its_modules_variables(module):
    with warplens.record() as launches:
        for _ in range(2):
            module["scale"](1, 32, [np.ones(32, np.float32)])
            module["count"](1, 1, [np.zeros(1, np.int32)])
            module.variable("factor", np.float32)[:] = 5
    assert [launch.run()[0][0] for launch in launches] == [2, 32, 5, 64]


def test_pointers_in_memory_and_textures_are_followed_also_through_a_file(module, tmp_path):
    rows = [np.full(2, row, np.float32) for row in range(4)]
    with warplens.record() as launches:
        module["gather"](1, 4, [np.zeros(4, np.float32), rows])
        module["sample"](1, 4, [np.zeros(4, np.float32), warplens.Texture(np.arange(4, dtype=np.float32))])
    for launch in launches:
        launch.save(tmp_path / "saved.launch")
        assert launch.run()[0].tolist() == warplens.load(tmp_path / "saved.launch").run()[0].tolist() == [0, 1, 2, 3]

    with zipfile.ZipFile(tmp_path / "saved.launch") as old, zipfile.ZipFile(tmp_path / "bad.launch", "w") as new:
        for name in old.namelist():
            manifest = json.loads(old.read("launch.json"))
            manifest["textures"] = [[9] * len(manifest["textures"][0])]
            new.writestr(name, json.dumps(manifest) if name == "launch.json" else old.read(name))
    with pytest.raises(warplens.InputError, match="damaged: a texture"):
        warplens.load(tmp_path / "bad.launch").run()


def test_a_saved_launch_has_its_source_and_opens_in_python_and_on_the_command_line(module, tmp_path, capsys):
    with warplens.record() as launches:
        module["collide"](1, 32, [np.zeros(1, np.int32)])
    launches[0].save(path := tmp_path / "saved.launch")
    opened = warplens.load(path)
    opened.save(path)
    assert isinstance(opened, warplens.RecordedLaunch) and [each.kind for each in opened.check()] == ["race"]
    status, out, _ = command(capsys, "check", path)
    assert status == 1 and "*out = threadIdx.x;" in out and "*out = threadIdx.x;" in opened.check()._repr_html_()


@pytest.mark.parametrize(
    "path", [DATA / "version1.launch", RECORDED / "captures/saxpy.launch", DATA / "version3.launch"]
)
def test_a_file_of_each_version_opens_and_saves_whole(path, tmp_path):
    warplens.load(path).save(tmp_path / "copy.launch")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "copy.launch") as new:
        members = set(old.namelist()) - {"launch.json"}
        assert {name: old.read(name) for name in members} == {name: new.read(name) for name in members}
    assert warplens.load(tmp_path / "copy.launch").check() == []


def test_a_pattern_chooses_kernels_and_the_list_shows_as_a_table(module):
    with warplens.record("co*") as launches:
        for name, dtype in (("scale", np.float32), ("count", np.int32)):
            module[name]((1, 2), 32, [np.zeros(32, dtype)])
    module["count"](1, 1, [np.zeros(1, np.int32)])
    assert [row.split() for row in str(launches).splitlines()] == [
        ["#", "grid", "block", "shared", "memory", "kernel"],
        ["0", "1,2", "32", "0", "128", "bytes", "count"],
    ]


def test_memory_that_has_not_changed_counts_once_against_the_limit(module):
    y = np.ones(1 << 19, np.float32)
    with warplens.record(limit=3 << 20) as launches:
        for _ in range(6):
            module["scale"](1, 32, [y])
    with pytest.warns(UserWarning, match="lacks its last 2 launches"):
        assert [launch.arrays()[0][0] for launch in launches] == [1, 2, 4, 8]
    assert launches.omitted == 2 and y[0] == 64


def test_a_listing_is_recorded_but_not_saved(tmp_path):
    listing = "MOV R2, c[0x0][0x210]; MOV R3, c[0x0][0x214]; MOV R0, c[0x3][0x0]; STG.E [R2.64], R0; EXIT;"
    [kernel] = warplens.loads(listing.replace("; ", ";\n"), "sm_90").values()
    with warplens.record() as launches:
        kernel(1, 1, [np.zeros(1, np.uint8).repeat(4)], constants={3: np.int32([7])})
    assert launches[0].run() == [] and launches[0].debug().memory("arg0").tolist() == [0]
    assert launches[0].trace()[2].writes["R0"][0] == 7
    with pytest.raises(warplens.InputError, match="comes from a listing"):
        launches[0].save(tmp_path / "saved.launch")


@pytest.mark.parametrize(
    ("threads", "is_known", "kinds"), [(100, True, []), (101, True, ["out-of-bounds"]), (101, False, [])]
)
def test_each_tensor_of_an_allocation_has_its_own_bounds(monkeypatch, threads, is_known, kinds):
    def with_tensors(self, pending, keep=Keeper.keep):
        [start] = [each.address for each in pending.request.args.buffers if each.size == 1024]
        return keep(self, pending._replace(tensors={start: [(start, 400), (start + 512, 512)] if is_known else []}))

    monkeypatch.setattr(Keeper, "keep", with_tensors)
    source = "__global__ void k(float* a, float* b) { b[127 - threadIdx.x] = a[threadIdx.x]; }"
    memory = np.zeros(256, "f")
    with warplens.record() as launches:
        warplens.loads(source, compiler="nvrtc")["k"](1, threads, (memory, memory[128:]))
    found = launches[0].check()
    assert [each.kind for each in found] == kinds and any("unknown bounds" in note for note in found.notes) != is_known


def test_mistakes_are_named(module, monkeypatch):
    monkeypatch.delitem(sys.modules, "warplens.dropin.entry", raising=False)  # Another test may have imported it.
    with pytest.warns(UserWarning, match="not the GPU of this process"), warplens.record():
        pass
    with warplens.record() as launches:
        module["count"](1, 1, [np.zeros(1, np.int32)])
    with pytest.raises(warplens.InputError, match="has its own shape"):
        launches[0].stats(grid=4)
    with pytest.raises(warplens.InputError, match="expected a pattern"):
        warplens.record(3)


def test_version_3_of_a_saved_launch_runs():
    assert warplens.load(DATA / "version3.launch").run()[0].tolist() == [5, 6, 7, 8]
