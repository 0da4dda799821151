"""The attributes of launches, of streams and of kernel nodes: where each is allowed, and with which values."""

from collections.abc import Callable
from enum import Flag, auto
from typing import Any, NamedTuple

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.model.code import LaunchConfig
from warplens.dropin.model.devices import Device
from warplens.dropin.status import Failure, Status, unsupported
from warplens.launch.request import Dimensions

_PREFIX = "CU_LAUNCH_ATTRIBUTE_"
DEFAULTS = {
    C.CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY: b"\xff" * 4,
    C.CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP: b"\0\1",
}
"""The first bytes of an attribute that has not been set. The rest, and all other attributes, are zero."""


class Target(Flag):
    """The kinds of object that can have launch attributes."""

    LAUNCH = auto()
    STREAM = auto()
    NODE = auto()


class _Rule(NamedTuple):
    targets: Target
    is_valid: Callable[[Any, Device], bool] = lambda value, device: True


def _is_valid_window(value: Any, device: Device) -> bool:
    window = value.accessPolicyWindow
    fits = window.num_bytes <= device.attributes[C.CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE]
    return bool(fits and 0 <= window.hitRatio <= 1 and window.missProp != C.CU_ACCESS_PROPERTY_PERSISTING)


def _is_valid_domain_map(value: Any, device: Device) -> bool:
    domains = value.memSyncDomainMap
    return bool(max(domains.default_, domains.remote) < device.attributes[C.CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT])


def _enumerator(field: str) -> Callable[[Any, Device], bool]:
    values = abi.ENUMERATIONS[abi.ENUMERATED["CUlaunchAttributeValue_union"][field]]
    return lambda value, device: getattr(value, field) in values


def _only_default(field: str) -> Callable[[Any, Device], bool]:
    def is_valid(value: Any, device: Device) -> bool:
        if getattr(value, field):
            raise unsupported(f"the launch attribute {field}")
        return True

    return is_valid


def _is_not_device_updatable(value: Any, device: Device) -> bool:
    if value.deviceUpdatableKernelNode.deviceUpdatable:
        raise unsupported("a node that a kernel can update")
    return True


_KERNELS = Target.LAUNCH | Target.NODE
_ANY = _KERNELS | Target.STREAM
_NAMED_RULES = {
    "IGNORE": _Rule(Target.LAUNCH),
    "ACCESS_POLICY_WINDOW": _Rule(_ANY, _is_valid_window),
    "COOPERATIVE": _Rule(_KERNELS),
    "SYNCHRONIZATION_POLICY": _Rule(Target.STREAM, _enumerator("syncPolicy")),
    "CLUSTER_DIMENSION": _Rule(_KERNELS),
    "CLUSTER_SCHEDULING_POLICY_PREFERENCE": _Rule(_KERNELS, _enumerator("clusterSchedulingPolicyPreference")),
    "PROGRAMMATIC_STREAM_SERIALIZATION": _Rule(Target.LAUNCH),
    "PROGRAMMATIC_EVENT": _Rule(Target.LAUNCH),
    "PRIORITY": _Rule(_ANY),
    "MEM_SYNC_DOMAIN_MAP": _Rule(_ANY, _is_valid_domain_map),
    "MEM_SYNC_DOMAIN": _Rule(_ANY, _enumerator("memSyncDomain")),
    "PREFERRED_CLUSTER_DIMENSION": _Rule(Target.LAUNCH),
    "LAUNCH_COMPLETION_EVENT": _Rule(Target.LAUNCH),
    "DEVICE_UPDATABLE_KERNEL_NODE": _Rule(_KERNELS, _is_not_device_updatable),
    "PREFERRED_SHARED_MEMORY_CARVEOUT": _Rule(_KERNELS, lambda value, device: value.sharedMemCarveout <= 100),
    "NVLINK_UTIL_CENTRIC_SCHEDULING": _Rule(_KERNELS),
    "PORTABLE_CLUSTER_SIZE_MODE": _Rule(_KERNELS, _only_default("portableClusterSizeMode")),
    "SHARED_MEMORY_MODE": _Rule(_KERNELS, _only_default("sharedMemoryMode")),
}
_RULES = {abi.CONSTANTS[_PREFIX + name]: rule for name, rule in _NAMED_RULES.items()}
_APPLICABLE = {target: {which for which, rule in _RULES.items() if target in rule.targets} for target in Target}


def applies(which: int, target: Target) -> bool:
    return which in _APPLICABLE[target]


def check(which: int, value: Any, target: Target, device: Device) -> None:
    """Fail unless the target can have the attribute `which` with this value."""
    if not applies(which, target):
        raise Failure(Status.INVALID_VALUE, f"a {str(target.name).lower()} has no attribute {which}")
    if not _RULES[which].is_valid(value, device):
        raise Failure(Status.INVALID_VALUE, f"the value of {abi.names(_PREFIX)[which]} is not valid")


def sizes(dim3: Any) -> Dimensions:
    return dim3.x, dim3.y, dim3.z


def with_attribute(config: LaunchConfig, which: int, value: Any) -> LaunchConfig:
    """Apply an attribute to a launch's configuration. The other attributes only steer scheduling and caches."""
    if which == C.CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
        return config._replace(cooperative=bool(value.cooperative))
    if which == C.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
        cluster = sizes(value.clusterDim)
        return config._replace(cluster=cluster if any(cluster) else None)
    return config
