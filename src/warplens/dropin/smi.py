"""The `nvidia-smi` of a session. It lists the simulated GPUs, and gives no reading of a sensor or of the load."""

import argparse
import re
import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from warplens.dropin.abi import C
from warplens.dropin.model import cards
from warplens.dropin.model.attributes import attributes
from warplens.dropin.model.cards import Card
from warplens.dropin.session import Settings
from warplens.program.arch import Arch
from warplens.timing import gpu as gpus

_INVALID_ARGUMENT, _NOT_AVAILABLE, _NOT_FOUND = 2, 3, 6  # These are the exit statuses in the manual of NVIDIA's tool.
_NO_READING = "[N/A]"
_ALIASES = {
    "gpu_name": "name",
    "gpu_uuid": "uuid",
    "gpu_serial": "serial",
    "gpu_bus_id": "pci.bus_id",
    "clocks.sm": "clocks.current.sm",
    "clocks.gr": "clocks.current.graphics",
    "clocks.mem": "clocks.current.memory",
    "clocks.max.gr": "clocks.max.graphics",
    "clocks.max.mem": "clocks.max.memory",
    "used_memory": "used_gpu_memory",
}
_UNITS = {
    r"memory\..*|used_gpu_memory": "MiB",
    r"clocks\..*": "MHz",
    r"utilization\..*|fan\.speed": "%",
    r"(enforced\.)?power\.(draw.*|.*limit)": "W",
}
_UNANSWERED = re.compile(
    r"serial|vbios_version|pstate|persistence_mode|display_(mode|active|attached)|fan\.speed|enforced\.power\.limit"
    r"|(accounting|clocks|clocks_(event|throttle)_reasons|driver_model|ecc|encoder|fabric|gom|gsp|inforom|mig|pci|pcie"
    r"|power|retired_pages|temperature|utilization)\.[\w.]+"
)
"""The fields that NVIDIA's tool has and that a simulated GPU has no value for."""
_PROCESS_FIELDS = re.compile(r"pid|process_name|name|used_gpu_memory|uuid|serial|pci\.bus_id|timestamp")


class _Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def install(folder: Path) -> Path:
    """Write the command into a session's folder, and return the folder that belongs on `PATH`."""
    paths = [path for path in sys.path if Path(path).is_absolute()]
    script = f"import sys; sys.path[:] = {paths!r}; from {__name__} import main; sys.exit(main({str(folder)!r}))"
    command = folder / "bin/nvidia-smi"
    command.parent.mkdir(exist_ok=True)
    command.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", "-c", script])} "$@"\n')
    command.chmod(0o755)
    return command.parent


def _facts(settings: Settings, card: Card) -> dict[str, object]:
    """Return the fields that have values. No memory is in use, because each process has all of it to itself."""
    from warplens.dropin.model.memory import DEVICE_BYTES  # `exec` imports this module, and must not load NumPy.

    arch = Arch.parse(settings.arch)
    known = attributes(arch, gpus.named(settings.gpu) if settings.gpu else None)
    return {
        "index": card.number,
        "count": settings.devices,
        "name": cards.product_name(arch),
        "uuid": card.uuid_text,
        "driver_version": cards.DRIVER_VERSION,
        "compute_cap": f"{arch.number // 10}.{arch.number % 10}",
        "compute_mode": "Default",
        "timestamp": time.strftime("%Y/%m/%d %H:%M:%S.000"),
        "pci.bus_id": card.bus(8),
        "pci.domain": "0x0000",
        "pci.bus": f"0x{card.number:02X}",
        "pci.device": "0x00",
        **dict.fromkeys(("pcie.link.gen.max", "pcie.link.gen.current"), cards.PCIE_GENERATION),
        **dict.fromkeys(("pcie.link.width.max", "pcie.link.width.current"), cards.PCIE_WIDTH),
        **dict.fromkeys(("memory.total", "memory.free"), DEVICE_BYTES >> 20),
        **dict.fromkeys(("memory.used", "memory.reserved"), 0),
        **dict.fromkeys(("clocks.max.sm", "clocks.max.graphics"), known[C.CU_DEVICE_ATTRIBUTE_CLOCK_RATE] // 1000),
        "clocks.max.memory": known[C.CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] // 1000,
    }


def _chosen(settings: Settings, listed: str | None) -> list[Card]:
    present = list(map(Card, range(settings.devices)))
    if listed is None:
        return present
    found = [cards.named(name, settings.devices) or cards.at_bus(name) for name in listed.split(",")]
    if not set(found) <= set(present):
        raise _Refusal(_NOT_FOUND, "No devices were found")
    return [card for card in found if card]


def _csv(listed: str, unanswered: re.Pattern[str], rows: Sequence[dict[str, object]], form: str) -> list[str]:
    """Return the lines that answer a query for the `listed` fields of each row."""
    options = {option.strip() for option in form.split(",")}
    if not {"csv"} <= options <= {"csv", "noheader", "nounits"}:
        raise _Refusal(_INVALID_ARGUMENT, "--format takes csv, and with it noheader and nounits")
    fields = [_ALIASES.get(name, name) for name in map(str.strip, listed.split(","))]
    for field in fields:
        if not (rows and field in rows[0] or unanswered.fullmatch(field)):
            raise _Refusal(_INVALID_ARGUMENT, f'Field "{field}" is not a valid field to query.')
    units = {field: unit for field in fields for pattern, unit in _UNITS.items() if re.fullmatch(pattern, field)}
    header = [f"{field} [{units[field]}]" if field in units else field for field in fields]

    def cell(row: dict[str, object], field: str) -> str:
        has_unit = field in row and field in units and "nounits" not in options
        return f"{row[field]} {units[field]}" if has_unit else str(row.get(field, _NO_READING))

    lines = [header] * ("noheader" not in options) + [[cell(row, field) for field in fields] for row in rows]
    return [", ".join(line) for line in lines]


def _overview(rows: Sequence[dict[str, object]]) -> list[str]:
    """Return what the command prints without options. Scripts look for the words of its first line."""
    version = cards.DRIVER_VERSION
    cuda = f"{C.CUDA_VERSION // 1000}.{C.CUDA_VERSION % 1000 // 10}"
    lines = [f"NVIDIA-SMI {version}    Driver Version: {version}    CUDA Version: {cuda}"]
    lines += ["These GPUs are simulated by warplens. They have no temperature, power or utilization."]
    line = "{index:>3}  {name}  {0}  {1}MiB / {2}MiB"
    return lines + [line.format(row["pci.bus_id"], row["memory.used"], row["memory.total"], **row) for row in rows]


def _answer(settings: Settings) -> list[str]:
    parser = argparse.ArgumentParser("nvidia-smi", description=__doc__, allow_abbrev=False)
    parser.add_argument("-i", "--id", help="the numbers, UUIDs or PCI addresses of the GPUs to show")
    parser.add_argument("--format", default="csv", help="csv, and with it noheader and nounits")
    asked = parser.add_mutually_exclusive_group()
    asked.add_argument("-L", "--list-gpus", action="store_true", help="list the GPUs")
    asked.add_argument("--query-gpu", metavar="FIELDS", help="show these fields of each GPU")
    asked.add_argument("--query-compute-apps", metavar="FIELDS", help="show these fields of other processes: none")
    asked.add_argument("--version", action="store_true", help="show the versions")
    options, others = parser.parse_known_args()
    if others:
        raise _Refusal(_NOT_AVAILABLE, f"{others[0]} is not supported for GPUs that warplens simulates")
    rows = [_facts(settings, card) for card in _chosen(settings, options.id)]
    if options.list_gpus:
        return ["GPU {index}: {name} (UUID: {uuid})".format(**row) for row in rows]
    if options.query_gpu is not None:
        return _csv(options.query_gpu, _UNANSWERED, rows, options.format)
    if options.query_compute_apps is not None:
        return _csv(options.query_compute_apps, _PROCESS_FIELDS, [], options.format)
    return _overview([] if options.version else rows)


def main(folder: str) -> int:
    try:
        sys.stdout.writelines(f"{line}\n" for line in _answer(Settings.read(Path(folder))))
    except _Refusal as refusal:
        print(refusal, file=sys.stderr)
        return refusal.status
    return 0
