"""One launch being saved: what there is before it, and then what the GPU changed."""

import contextlib
import hashlib
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from warplens.capturing.cupti import LaunchCall
from warplens.capturing.driver import Driver, Extent
from warplens.capturing.pointers import Reach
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


class Recording:
    """Memory goes to the file as it is read. Only a digest of each piece is kept, to tell what changes.

    The file appears when the recording is finished. One that is abandoned leaves nothing.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.open_file = contextlib.ExitStack()
        self._archive = self.open_file.enter_context(saved_launch.writing(path))
        self._manifest: dict[str, Any] = {}
        self._digests: list[list[bytes]] = []

    def start(self, driver: Driver, launch: LaunchCall, kernel: KernelInfo, module: int, roots: list[int]) -> None:
        """`roots` are addresses to save besides those that the kernel can reach."""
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
        reach = Reach(driver)
        variables, constants = self._variables(driver, kernel.image, module)
        for extent in variables:
            reach.add(extent)
        waiting = deque([*reach.from_bytes(parameters), *variables, *reach.from_addresses(roots)])
        for number, (extent, name) in enumerate(constants.items()):
            data = b"".join(driver.contents(extent))
            self._archive.writestr(f"constants/{number}", data)
            self._manifest["constants"].append(name)
            waiting += reach.from_bytes(data)
        self._save_all(driver, reach, waiting, variables)

    def _variables(self, driver: Driver, cubin: bytes, module: int) -> tuple[dict[Extent, str], dict[Extent, str]]:
        """Those in global memory, and those in constant memory."""
        variables: dict[Extent, str] = {}
        constants: dict[Extent, str] = {}
        elf = Elf(cubin)
        for symbol in elf.symbols():
            section = elf.section_name(symbol)
            is_variable = symbol.size and section in DATA_SECTIONS and symbol.name != section
            if is_variable and (extent := driver.variable(module, symbol.name)):
                found = constants if DATA_SECTIONS[section] is Window.USER_CONSTANTS else variables
                found[Extent(extent.address, symbol.size)] = names.demangle(symbol.name)
        return variables, constants

    def _save_all(self, driver: Driver, reach: Reach, waiting: deque[Extent], variables: dict[Extent, str]) -> None:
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
                    waiting += reach.from_bytes(data)
            name = variables.get(extent, f"the allocation at {extent.address:#x}")
            buffers.append(
                {"name": name, "address": extent.address, "size": extent.size, "is_variable": extent in variables}
            )
            self._digests.append(digests)

    def add_result(self, driver: Driver) -> None:
        gpu = self._manifest["gpu"]
        gpu["fault"] = driver.synchronize()
        if gpu["fault"]:
            return
        for number, (entry, digests) in enumerate(zip(self._manifest["buffers"], self._digests, strict=True)):
            changed = entry["changed"] = []
            extent = Extent(entry["address"], entry["size"])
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
