"""NVML, through NVIDIA's own bindings, and `nvidia-smi`."""

import os
import sys

import pytest

from warplens.dropin import smi
from warplens.dropin.model import cards
from warplens.dropin.session import Settings

FIRST, SECOND = "GPU-77617270-6c65-6e73-2d64-657669636530", "GPU-77617270-6c65-6e73-2d64-657669636531"
PROGRAM = """
import os, subprocess, uuid, pytest
from cuda.bindings import driver, nvml

with pytest.raises(nvml.UninitializedError):
    nvml.device_get_count_v2()
nvml.init_v2()
assert nvml.device_get_count_v2() == 2
first, second = map(nvml.device_get_handle_by_index_v2, range(2))
with pytest.raises(nvml.InvalidArgumentError):
    nvml.device_get_handle_by_index_v2(2)
with pytest.raises(nvml.NotFoundError):
    nvml.device_get_handle_by_pci_bus_id_v2("0000:02:00.0")
for reading in nvml.device_get_power_usage, nvml.device_get_utilization_rates:
    with pytest.raises(nvml.NotSupportedError):
        reading(first)
assert nvml.device_get_name(first) == "warplens sm_86 (simulated)"
assert nvml.device_get_cuda_compute_capability(first) == (8, 6)
assert nvml.device_get_architecture(first) == nvml.DeviceArch.AMPERE
assert driver.cuDeviceGetCount()[0] == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED

driver.cuInit(0)
assert driver.cuDeviceGetCount()[1] == 1
identity = f"GPU-{uuid.UUID(bytes=driver.cuDeviceGetUuid(0)[1].bytes)}"
assert nvml.device_get_handle_by_uuid(identity) == second
assert nvml.device_get_handle_by_pci_bus_id_v2(driver.cuDeviceGetPCIBusId(13, 0)[1][:12].decode()) == second
assert list(map(int, driver.cuDeviceGetByPCIBusId(b"00000000:01:00.0"))) == [0, 0]
assert driver.cuDeviceGetByPCIBusId(b"00000000:00:00.0")[0] == driver.CUresult.CUDA_ERROR_INVALID_DEVICE

driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
driver.cuMemAlloc(1 << 20)
memory = nvml.device_get_memory_info_v2(second)
assert (memory.free, memory.total) == driver.cuMemGetInfo()[1:] and memory.used == 1 << 20
assert [each.pid for each in nvml.device_get_compute_running_processes_v3(second)] == [os.getpid()]
assert not nvml.device_get_memory_info_v2(first).used and not len(nvml.device_get_compute_running_processes_v3(first))
subprocess.run(["nvidia-smi", "-i", identity, "--query-gpu=index", "--format=csv,noheader"], check=True)
"""


def test_nvml_finds_the_card_that_cuda_uses(execute):
    pytest.importorskip("cuda.bindings")
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "1"}
    done = execute("--arch", "sm_86", "--devices", "2", "--", sys.executable, "-c", PROGRAM, env=environment)
    assert (done.returncode, done.stdout, done.stderr) == (0, "1\n", "")


@pytest.mark.parametrize(
    ("listed", "numbers"),
    [(None, [0, 1]), ("", []), ("1, 0", [1, 0]), ("1,2,0", [1]), ("0,0,1", [0]), (SECOND, [1]), ("GPU-7761", [])],
)
def test_visible_cards(listed, numbers):
    assert [card.number for card in cards.visible(listed, 2)] == numbers


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    def run(line):
        Settings(str(tmp_path), devices=2).write()
        monkeypatch.setattr(sys, "argv", ["nvidia-smi", *line.split()])
        return smi.main(str(tmp_path)), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("line", "output"),
    [
        (
            "-L",
            f"GPU 0: warplens sm_90a (simulated) (UUID: {FIRST})\nGPU 1: warplens sm_90a (simulated) (UUID: {SECOND})",
        ),
        ("-i 0 --query-gpu=clocks.max.sm --format=csv,noheader,nounits", "1980"),
        (
            "--id=0000:01:00.0 --query-gpu=gpu_bus_id,compute_cap,memory.total,power.draw,temperature.gpu --format=csv",
            "pci.bus_id, compute_cap, memory.total [MiB], power.draw [W], temperature.gpu\n"
            "00000000:01:00.0, 9.0, 16384 MiB, [N/A], [N/A]",
        ),
        ("--query-compute-apps=pid,used_memory --format=csv", "pid, used_gpu_memory [MiB]"),
    ],
)
def test_answers_of_the_command(command, line, output):
    assert command(line) == (0, output + "\n", "")


def test_the_overview_says_that_the_gpus_are_simulated(command):
    status, output, _ = command("")
    assert status == 0 and "CUDA Version: 13." in output and output.count("(simulated)") == 2


@pytest.mark.parametrize(
    ("line", "status", "named"),
    [
        ("--query-gpu=colour", 2, "colour"),
        ("--query-gpu=name --format=xml", 2, "--format"),
        ("-i 0 -pm 1", 3, "-pm"),
        ("topo -m", 3, "topo"),
        ("-L -i 2", 6, "No devices"),
    ],
)
def test_refusals_of_the_command(command, line, status, named):
    found, output, message = command(line)
    assert (found, output) == (status, "") and named in message
