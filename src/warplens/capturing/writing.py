"""Write one launch to a file: first the state before it runs, and then the memory that the GPU changed."""

import contextlib
import hashlib
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from warplens.capturing.cupti import LaunchCall
from warplens.capturing.driver import AddressRange, RemoteDriver
from warplens.capturing.pointers import PointerScanner
from warplens.errors import Error
from warplens.program.addresses import DATA_SECTIONS, DEFAULT_STACK_BYTES, Window
from warplens.program.module import KernelInfo
from warplens.readers import limits, names, saved_launch
from warplens.readers.binary.elf import Elf
from warplens.readers.saved_launch import PIECE_BYTES


def _pieces(data: bytearray) -> Iterator[memoryview]:
    return (memoryview(data)[start : start + PIECE_BYTES] for start in range(0, len(data), PIECE_BYTES))


def _digest(piece: memoryview) -> bytes:
    return hashlib.sha256(piece).digest()


class LaunchWriter:
    """Memory goes to the file as it is read. Only a digest of each piece is kept, to tell what changes.

    The file appears when `finish` is called. A writer that is abandoned leaves no file.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.open_file = contextlib.ExitStack()
        self._archive = self.open_file.enter_context(saved_launch.writing(path))
        self._manifest: dict[str, Any] = {}
        self._digests: list[list[bytes]] = []

    def start(
        self, driver: RemoteDriver, launch: LaunchCall, kernel: KernelInfo, module: int, roots: list[int]
    ) -> None:
        """Save the state before the launch. The allocations at `roots` are saved even if no pointer leads to them."""
        if fault := driver.synchronize():
            raise Error(f"an earlier launch had stopped with {fault}")
        assert kernel.image
        parameters = launch.packed(driver.remote, kernel)
        stack = driver.stack_size()
        self._manifest = saved_launch.manifest(kernel) | {
            **{key: getattr(launch, key) for key in ("grid", "block", "cluster", "shared_mem", "cooperative")},
            "stack_size": stack if stack > DEFAULT_STACK_BYTES else None,
            "buffers": [],
            "constants": [],
            "gpu": {"name": driver.device_name(), "fault": None, "has_result": False},
        }
        self._archive.writestr("code.cubin", kernel.image)
        self._archive.writestr("parameters", parameters)
        scanner = PointerScanner(driver)
        variables, constants = self._variables(driver, kernel.image, module)
        for extent in variables:
            scanner.add(extent)
        waiting = deque([*scanner.from_bytes(parameters), *variables, *scanner.from_addresses(roots)])
        for number, (extent, name) in enumerate(constants.items()):
            data = b"".join(driver.contents(extent))
            self._archive.writestr(f"constants/{number}", data)
            self._manifest["constants"].append(name)
            waiting += scanner.from_bytes(data)
        self._save_all(driver, scanner, waiting, variables)

    def _variables(
        self, driver: RemoteDriver, cubin: bytes, module: int
    ) -> tuple[dict[AddressRange, str], dict[AddressRange, str]]:
        """Locate and name the module's variables in global memory, and those in constant memory."""
        variables: dict[AddressRange, str] = {}
        constants: dict[AddressRange, str] = {}
        elf = Elf(cubin)
        for symbol in elf.symbols():
            section = elf.section_name(symbol)
            is_variable = symbol.size and section in DATA_SECTIONS and symbol.name != section
            if is_variable and (extent := driver.variable(module, symbol.name)):
                found = constants if DATA_SECTIONS[section] is Window.USER_CONSTANTS else variables
                found[AddressRange(extent.address, symbol.size)] = names.demangle(symbol.name)
        return variables, constants

    def _save_all(
        self,
        driver: RemoteDriver,
        scanner: PointerScanner,
        waiting: deque[AddressRange],
        variables: dict[AddressRange, str],
    ) -> None:
        """Save the waiting allocations, and every allocation that they point to in turn."""
        buffers = self._manifest["buffers"]
        total = 0
        while waiting:
            extent = waiting.popleft()
            total += extent.size
            limits.enforce("the memory that it can reach", total, limits.LAUNCH_BYTES)
            digests: list[bytes] = []
            with self._archive.open(f"buffers/{len(buffers)}", "w", force_zip64=True) as member:
                for data in driver.contents(extent):
                    member.write(data)
                    digests += map(_digest, _pieces(data))
                    waiting += scanner.from_bytes(data)
            name = variables.get(extent, f"the allocation at {extent.address:#x}")
            buffers.append(
                {"name": name, "address": extent.address, "size": extent.size, "is_variable": extent in variables}
            )
            self._digests.append(digests)

    def add_result(self, driver: RemoteDriver) -> None:
        """Wait for the launch, and save its fault or the pieces of memory that it changed."""
        gpu = self._manifest["gpu"]
        gpu["fault"] = driver.synchronize()
        if gpu["fault"]:
            return
        for number, (entry, digests) in enumerate(zip(self._manifest["buffers"], self._digests, strict=True)):
            changed = entry["changed"] = []
            extent = AddressRange(entry["address"], entry["size"])
            pieces = (piece for data in driver.contents(extent) for piece in _pieces(data))
            with self._archive.open(f"results/{number}", "w", force_zip64=True) as member:
                for place, (piece, digest) in enumerate(zip(pieces, digests, strict=True)):
                    if _digest(piece) != digest:
                        changed.append(place)
                        member.write(piece)
        gpu["has_result"] = True

    @property
    def fault(self) -> str | None:
        fault: str | None = self._manifest["gpu"]["fault"]
        return fault

    def finish(self) -> None:
        with self.open_file:
            saved_launch.write_manifest(self._archive, self._manifest)
