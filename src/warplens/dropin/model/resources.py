"""What a function needs of a device: its attributes, its occupancy, and the shapes in which it can be launched."""

import math

from warplens.analysis.occupancy import carved_out, occupancy, shared_granule
from warplens.dropin.abi import C
from warplens.dropin.model.attributes import DEFAULT_SHARED_BYTES
from warplens.dropin.model.code import Function, Shape
from warplens.dropin.model.devices import Device
from warplens.dropin.model.status import Failure, Status, require
from warplens.errors import InputError
from warplens.launch.constants import MULTIPROCESSORS
from warplens.launch.request import Dimensions, block_dimensions, check_block, dimensions
from warplens.program.addresses import USER_CONSTANT_BANK
from warplens.program.arch import MAX_BLOCK_THREADS, MAX_CLUSTER_BLOCKS, MAX_GRID, WARP_SIZE
from warplens.program.module import Segment

_PORTABLE_CLUSTER_BLOCKS = 8
_DYNAMIC_SHARED = C.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_CARVEOUT = C.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
_LARGE_CLUSTERS = C.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
_CLUSTER_AXES = (
    C.CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
    C.CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
    C.CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
)


class Resources:
    def __init__(self, function: Function, device: Device) -> None:
        self._function = function
        self._kernel = function.info
        self._arch = device.arch
        self._settings = function.settings(device)
        self._static_shared = function.info.static_shared or 0

    @property
    def dynamic_shared_limit(self) -> int:
        return self._settings.get(_DYNAMIC_SHARED, max(DEFAULT_SHARED_BYTES - self._static_shared, 0))

    @property
    def required_cluster(self) -> Dimensions | None:
        x, y, z = self._kernel.cluster or (self._settings.get(axis, 0) for axis in _CLUSTER_AXES)
        return (x, y or 1, z or 1) if x else None

    @property
    def most_cluster_blocks(self) -> int:
        if self._arch.number < 90:
            return 1
        return MAX_CLUSTER_BLOCKS if self._settings.get(_LARGE_CLUSTERS) else _PORTABLE_CLUSTER_BLOCKS

    @property
    def most_threads(self) -> int:
        bound = self._kernel.max_threads or MAX_BLOCK_THREADS
        sizes = (bound, *range(bound - bound % WARP_SIZE, 0, -WARP_SIZE))
        return next((size for size in sizes if self.blocks(size, 0)), 0)

    @property
    def _carveout(self) -> int | None:
        percent = self._settings.get(_CARVEOUT, -1)
        return None if percent < 0 else percent

    def blocks(self, threads: int, dynamic_shared: int) -> int:
        """How many an SM holds. As on a GPU, launch bounds play no part."""
        require(threads > 0)
        if dynamic_shared > self.dynamic_shared_limit:
            return 0
        kernel = self._kernel
        shared = self._static_shared + dynamic_shared
        return occupancy(self._arch, kernel.registers or 0, shared, threads, kernel.barriers, self._carveout).blocks

    def available_shared(self, blocks: int, threads: int) -> int:
        """The most dynamic shared memory for so many blocks. As an H100 does, it forgets the reserved part."""
        require(0 < blocks <= self.blocks(threads, 0))
        arch = self._arch
        share = carved_out(arch, self._carveout if blocks > 1 else None, at_least=1) // blocks
        share -= share % shared_granule(arch)
        return max(min(share - self._static_shared, self.dynamic_shared_limit), 0)

    def attributes(self) -> dict[int, int]:
        kernel = self._kernel
        constants = kernel.data.banks.get(USER_CONSTANT_BANK, Segment()).data if kernel.data else b""
        given = {
            C.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: self.most_threads,
            C.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: self._static_shared,
            C.CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES: len(constants),
            C.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: kernel.stack or 0,
            C.CU_FUNC_ATTRIBUTE_NUM_REGS: kernel.registers or 0,
            C.CU_FUNC_ATTRIBUTE_PTX_VERSION: kernel.virtual_arch or kernel.arch.number,
            C.CU_FUNC_ATTRIBUTE_BINARY_VERSION: kernel.arch.number,
            C.CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET: int(kernel.needs_cluster),
            _DYNAMIC_SHARED: self.dynamic_shared_limit,
            _CARVEOUT: -1,
            **dict(zip(_CLUSTER_AXES, kernel.cluster or (0, 0, 0), strict=True)),
        }
        return dict.fromkeys(range(C.CU_FUNC_ATTRIBUTE_MAX), 0) | given | self._settings

    def set_attribute(self, which: int, value: int) -> None:
        allowed = {
            _DYNAMIC_SHARED: range(self._arch.multiprocessor.shared_per_block - self._static_shared + 1),
            _CARVEOUT: range(-1, 101),
            _LARGE_CLUSTERS: range(2),
            C.CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE: range(3),
            **dict.fromkeys(_CLUSTER_AXES, range(MAX_CLUSTER_BLOCKS + 1)),
        }
        require(value in allowed.get(which, ()))
        self._settings[which] = value
        self._function.accepted.clear()

    def checked(self, shape: Shape) -> Shape:
        """The shape with its cluster, if a GPU would accept it."""
        try:
            dimensions("grid", shape.grid, MAX_GRID)
            check_block(self._kernel, block_dimensions(shape.block))
        except InputError as error:
            raise Failure(Status.INVALID_VALUE, str(error)) from None
        self._check_fit(shape)
        fit = self.blocks(math.prod(shape.block), shape.shared_mem) * MULTIPROCESSORS
        if shape.cooperative and math.prod(shape.grid) > fit:
            cause = f"a cooperative grid must fit the GPU at once: expected at most {fit} blocks"
            raise Failure(Status.COOPERATIVE_LAUNCH_TOO_LARGE, cause)
        return shape._replace(cluster=self._cluster(shape))

    def _check_fit(self, shape: Shape) -> None:
        kernel = self._kernel
        threads = math.prod(shape.block)
        if shape.shared_mem > self.dynamic_shared_limit:
            asked = f"the launch has {shape.shared_mem:,} bytes of dynamic shared memory"
            limit = f"the function's attribute allows {self.dynamic_shared_limit:,}"
            raise Failure(Status.INVALID_VALUE, f"{asked}, but {limit}")
        if not self.blocks(threads, shape.shared_mem):
            cause = f"{threads} threads of {kernel.registers} registers each do not fit an SM of {self._arch}"
            raise Failure(Status.OUT_OF_RESOURCES, cause)

    def _cluster(self, shape: Shape) -> Dimensions | None:
        required = self.required_cluster
        cluster = shape.cluster or required
        if cluster is None:
            if self._kernel.needs_cluster:
                raise Failure(Status.INVALID_CLUSTER_SIZE, "the kernel needs a cluster, but the launch gives none")
            return None
        if required and cluster != required:
            cause = f"the cluster is {cluster}, but the kernel requires {required}"
        elif not 0 < math.prod(cluster) <= self.most_cluster_blocks:
            cause = f"the cluster is {cluster}; expected at most {self.most_cluster_blocks} blocks"
        elif any(blocks % size for blocks, size in zip(shape.grid, cluster, strict=True)):
            cause = f"the grid is {shape.grid}; expected a whole number of clusters of {cluster} blocks"
        else:
            return cluster
        raise Failure(Status.INVALID_CLUSTER_SIZE, cause)
