"""Launch what Triton has compiled, on NumPy arrays and on PyTorch's CPU tensors."""

import math
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import jit

from warplens.dropin import abi, entry
from warplens.dropin.model import repeats
from warplens.dropin.model.code import CudaModule, Function, LaunchConfig
from warplens.dropin.model.devices import Context
from warplens.dropin.model.launches import KernelLaunch
from warplens.dropin.model.memory import Allocation
from warplens.dropin.model.pages import host_bytes
from warplens.dropin.model.resources import FunctionResources
from warplens.dropin.serving import like_a_call
from warplens.dropin.status import Failure
from warplens.errors import InputError, KernelFault, UnsupportedError
from warplens.launch.arguments import tensor_maps
from warplens.launch.memory.address_space import zeros
from warplens.program.arch import WARP_SIZE
from warplens.runtime.units.bulk import Element

_FLOATS = {"fp16": "<e", "fp32": "<f", "f32": "<f", "fp64": "<d"}
_DTYPES = {"bool": "int1", "float8_e4m3fn": "float8e4nv", "float8_e5m2": "float8e5"}


def _storage(array: Any) -> tuple[int, int, int]:
    """Return the address of an array's first element, and the start and size of the memory that it is a view of."""
    if not isinstance(array, np.ndarray):
        whole = (array.base if isinstance(array, jit.TensorWrapper) else array).untyped_storage()
        return array.data_ptr(), whole.data_ptr(), whole.nbytes()
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    start, end = np.lib.array_utils.byte_bounds(owner)
    return array.ctypes.data, start, end - start


class _AsTensor:
    """Gives a NumPy array the attributes that Triton reads when it specialises a kernel."""

    def __init__(self, array: Any) -> None:
        first, start, _ = _storage(array)
        self.dtype, self.data_ptr = getattr(tl, _DTYPES.get(array.dtype.name, array.dtype.name)), lambda: first - start


def _with_tensors(argument: Any) -> Any:
    """Wrap each NumPy array in an argument, which may be a tuple or a named tuple."""
    if type(argument) is tuple or hasattr(argument, "_make"):
        return getattr(argument, "_make", tuple)(map(_with_tensors, argument))
    return _AsTensor(argument) if isinstance(argument, np.ndarray) else argument


def accept_numpy_arrays() -> None:
    """Patch Triton's specialisation of arguments so that it accepts NumPy arrays."""
    specialise = jit.native_specialize_impl

    def with_arrays(backend: Any, argument: Any, *rest: Any) -> Any:
        return specialise(backend, _with_tensors(argument), *rest)

    jit.native_specialize_impl = with_arrays


def _context() -> Context:
    system = entry.system()
    system.initialise()
    return system.current(for_runtime=True)


class Utilities:
    """The functions that Triton expects as a driver's `utils`."""

    def get_device_properties(self, ordinal: int) -> dict[str, int]:
        sm = entry.system().arch.multiprocessor
        sizes = {"max_shared_mem": sm.shared_per_block, "max_num_regs": sm.registers}
        return sizes | {"multiprocessor_count": entry.system().devices[0].multiprocessors, "warpSize": WARP_SIZE}

    def load_binary(self, name: str, image: bytes, shared: int, ordinal: int) -> tuple[Any, ...]:
        device = _context().device
        code = CudaModule(lambda: image, device.arch)
        function = code.function(name)
        resources = FunctionResources(function, device)
        resources.set_attribute(abi.C.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
        resources.set_attribute(abi.C.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
        return code, function, function.info.registers, (function.info.stack or 0) // 4, resources.max_threads

    def unload_module(self, code: CudaModule) -> None:
        with entry.system().lock:
            code.unload()


class _Arguments:
    """Converts a launch's arguments. The host's arrays are registered as device memory while the launch runs."""

    def __init__(self, context: Context, metadata: Any) -> None:
        self._device = context.device
        self._maps = iter(getattr(metadata, "tensordesc_meta", None) or ())
        self._registered: dict[int, Allocation] = {}

    def unregister(self) -> None:
        for allocation in self._registered.values():
            self._device.memory.free(allocation)

    def _address(self, name: str, array: Any) -> int:
        if array is None or isinstance(array, int):
            return array or 0
        if getattr(array, "is_cuda", False):
            return int(array.data_ptr())
        first, start, size = _storage(array)
        if size and start not in self._registered:
            device = self._device
            self._registered[start] = device.memory.register(
                host_bytes(start, size), device.ordinal, None, name=str(name)
            )
        return self._registered[start].address + first - start if size else 0

    def flat(self, name: str, type: Any, value: Any) -> Iterator[int | bytes]:
        """Yield the kernel's parameters for one of Triton's arguments."""
        if isinstance(type, tuple):
            for inner, item in zip(type, value, strict=True):
                yield from self.flat(name, inner, item)
        elif type.startswith("tensordesc"):
            yield from self._descriptor(name, value)
        elif type.startswith("*"):
            yield self._address(name, value)
        elif type in _FLOATS or type == "bf16":
            yield struct.pack(_FLOATS[type], value) if type in _FLOATS else struct.pack("<f", value)[2:]
        elif type != "constexpr":
            yield value

    def _descriptor(self, name: str, tensor: Any) -> Iterator[int | bytes]:
        address = self._address(name, tensor.base)
        meta = next(self._maps, None)
        if meta is None:
            yield from (address, *tensor.shape, *tensor.strides, tensor.padding == "nan")
            if hasattr(tensor, "round_f32_to_tf32"):  # Since Triton 3.7.
                yield tensor.round_f32_to_tf32
        else:
            fields = _map_fields(tensor, meta)
            words = tensor_maps.encode(address, fields)
            tensor_maps.check_for(self._device.arch, fields)
            yield words.tobytes()
        yield from (*tensor.shape, *tensor.strides)


def _map_fields(tensor: Any, meta: dict[str, Any]) -> tensor_maps.MapFields:
    """Convert a Triton descriptor, which counts padded 4-bit elements in bytes and has PTX's code for the type."""
    if meta.get("is_im2col"):
        raise UnsupportedError("an im2col descriptor of an array on the host is not supported; use a CUDA tensor")
    element = Element.PADDED_U4 if meta["fp4_padded"] else Element(meta["elem_type"])
    sizes = list(tensor.shape[::-1])
    sizes[0] <<= meta["fp4_padded"]
    strides = [stride * meta["elem_size"] for stride in tensor.strides[-2::-1]]
    return tensor_maps.MapFields(
        element,
        sizes,
        strides,
        box=meta["block_size"][::-1],
        steps=[1] * len(sizes),
        swizzle=meta["swizzle"] and 16 << meta["swizzle"],
        fill_nan=tensor.padding == "nan",
        rounds_to_tf32=getattr(tensor, "round_f32_to_tf32", False),
    )


def _packed(function: Function, values: list[int | bytes]) -> bytes:
    data = bytearray(function.parameter_bytes)
    for (offset, size), value in zip(function.parameters, values, strict=True):
        word = value if isinstance(value, bytes) else (int(value) % (1 << 8 * size)).to_bytes(size, "little")
        data[offset : offset + len(word)] = word
    return bytes(data)


def _run(context: Context, function: Function, config: LaunchConfig, parameters: bytes) -> None:
    """Run a launch to its end. A fault is raised at once and cleared, since no later call would report it."""
    system = entry.system()
    try:
        command = KernelLaunch(system.policy, context, function, config, parameters)
    except Failure as failure:
        raise InputError(str(failure)) from None
    stream = system.default_stream(context, per_thread=False)
    try:
        stream.submit(command)
        stream.synchronize()
    except Failure as failure:
        status = abi.names("CUDA_ERROR_")[failure.status]
        raise KernelFault(f"{command.kernel.name} stopped with {status}; the cause is on standard error") from None
    finally:
        system.cancel_work()  # After an interrupted wait, the kernel must not go on using the program's arrays.
        context.work.recover()


class Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._signature = source.signature
        self._metadata = metadata

    def _config(self, x: int, y: int, z: int) -> LaunchConfig:
        metadata = self._metadata
        ctas = getattr(metadata, "num_ctas", 1)
        block = (WARP_SIZE * metadata.num_warps, 1, 1)
        cluster = (ctas, 1, 1) if ctas > 1 else None
        return LaunchConfig((x * ctas, y, z), block, metadata.shared, bool(metadata.launch_cooperative_grid), cluster)

    @like_a_call
    def __call__(self, x: int, y: int, z: int, stream: int, function: Function, *rest: Any) -> None:
        """Launch the kernel. `rest` has four values for Triton's own hooks, and then the arguments."""
        if not x * y * z:
            return
        config = self._config(x, y, z)
        sizes = (getattr(self._metadata, f"{use}_scratch_size", 0) for use in ("global", "profile"))
        scratch = [(("scratch", "*i8"), zeros(math.prod(config.grid) * size)) for size in sizes]
        named = [*zip(self._signature.items(), rest[4:], strict=True), *scratch]
        with entry.system().lock:
            repeats.forget()
            context = _context()
            arguments = _Arguments(context, self._metadata)
            try:
                values = [value for (name, type), given in named for value in arguments.flat(name, type, given)]
                _run(context, function, config, _packed(function, values))
            finally:
                arguments.unregister()
