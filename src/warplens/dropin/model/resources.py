"""What a function needs of a device: its attributes, its occupancy, and the launches that it allows."""

import math

from warplens.analysis.occupancy import carved_out, shared_granule
from warplens.dropin.abi import C
from warplens.dropin.model.attributes import DEFAULT_SHARED_BYTES
from warplens.dropin.model.code import Function, LaunchConfig
from warplens.dropin.model.devices import Device
from warplens.dropin.status import Failure, Status, require
from warplens.errors import InputError
from warplens.launch import validation
from warplens.launch.request import Dimensions
from warplens.program.addresses import USER_CONSTANT_BANK
from warplens.program.arch import MAX_BLOCK_THREADS, MAX_CLUSTER_BLOCKS, WARP_SIZE
from warplens.program.module import Segment

_PORTABLE_CLUSTER_BLOCKS = 8
_NOT_NEGATIVE = range(1 << 31)
_STATUSES = {
    validation.Reason.VALUE: Status.INVALID_VALUE,
    validation.Reason.RESOURCES: Status.OUT_OF_RESOURCES,
    validation.Reason.CLUSTER: Status.INVALID_CLUSTER_SIZE,
    validation.Reason.COOPERATIVE: Status.COOPERATIVE_LAUNCH_TOO_LARGE,
}
_DYNAMIC_SHARED = C.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_CARVEOUT = C.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
_LARGE_CLUSTERS = C.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
_CLUSTER_AXES = (
    C.CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
    C.CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
    C.CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
)


class FunctionResources:
    """The limits of one function on one device, given the attributes that the program has set."""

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
        return (x, y, z) if x or y or z else None

    @property
    def max_cluster_blocks(self) -> int:
        if self._arch.number < 90:
            return 1
        return MAX_CLUSTER_BLOCKS if self._settings.get(_LARGE_CLUSTERS) else _PORTABLE_CLUSTER_BLOCKS

    @property
    def max_threads(self) -> int:
        bound = self._kernel.max_threads or MAX_BLOCK_THREADS
        sizes = (bound, *range(bound - bound % WARP_SIZE, 0, -WARP_SIZE))
        return next((size for size in sizes if self.blocks(size, 0)), 0)

    @property
    def _carveout(self) -> int | None:
        percent = self._settings.get(_CARVEOUT, -1)
        return None if percent < 0 else percent

    def blocks(self, threads: int, dynamic_shared: int) -> int:
        """Return the number of blocks that an SM holds. As on a GPU, launch bounds play no part in this."""
        require(threads > 0)
        if dynamic_shared > self.dynamic_shared_limit:
            return 0
        return validation.blocks_per_sm(self._kernel, self._arch, threads, dynamic_shared, self._carveout)

    def available_shared(self, blocks: int, threads: int) -> int:
        """Return the largest dynamic shared memory with which an SM holds a given number of blocks.

        Like an H100's driver, this does not subtract the reserved shared memory.
        """
        require(0 < blocks <= self.blocks(threads, 0))
        arch = self._arch
        share = carved_out(arch, self._carveout if blocks > 1 else None, at_least=1) // blocks
        share -= share % shared_granule(arch)
        return max(min(share - self._static_shared, self.dynamic_shared_limit), 0)

    def attributes(self) -> dict[int, int]:
        kernel = self._kernel
        constants = kernel.data.banks.get(USER_CONSTANT_BANK, Segment()).data if kernel.data else b""
        given = {
            C.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: self.max_threads,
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
            _LARGE_CLUSTERS: range(-(1 << 31), 1 << 31),
            C.CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE: range(3),
            **dict.fromkeys(_CLUSTER_AXES, _NOT_NEGATIVE),
        }
        if self._kernel.cluster:
            allowed |= {axis: range(n, n + 1) for axis, n in zip(_CLUSTER_AXES, self._kernel.cluster, strict=True)}
        require(value in allowed.get(which, ()))
        self._settings[which] = value
        self._function.accepted.clear()

    def geometry(self, config: LaunchConfig) -> validation.Geometry:
        """Return how a launch would run, or fail with the status that a GPU gives."""
        limits = self.dynamic_shared_limit, self.max_cluster_blocks, self.required_cluster, self._carveout
        try:
            return validation.validate(self._kernel, self._arch, *config, validation.FunctionLimits(*limits))
        except InputError as error:
            reason = error.reason if isinstance(error, validation.RefusedLaunch) else validation.Reason.VALUE
            raise Failure(_STATUSES[reason], str(error)) from None

    def checked(self, config: LaunchConfig) -> LaunchConfig:
        """Validate a configuration, and return it with the cluster that the function requires."""
        self.geometry(config)
        return config._replace(cluster=config.cluster or self.required_cluster)

    def active_clusters(self, config: LaunchConfig) -> int:
        """Return how many clusters run at once. That is zero without a cluster, or if a block does not fit an SM.

        Unlike a launch, the question may name another block than the kernel requires, as the CuTe DSL's does.
        """
        threads = math.prod(config.block)
        if not (config.cluster or self.required_cluster) or not self.blocks(threads, config.shared_mem):
            return 0
        geometry = self.geometry(
            config._replace(block=(1, 1, 1) if self._kernel.required_block else config.block, cooperative=False)
        )
        per_sm = self.blocks(math.prod(geometry.block) if threads == 1 else threads, config.shared_mem)
        return validation.active_clusters(per_sm, math.prod(geometry.cluster))
