"""Give a Triton kernel the names and types of its parameters, which its cubin lacks."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from warplens.dropin.triton.imports import when_defined

_TYPES = {"fp16": "f16", "fp32": "f32", "fp64": "f64", "fp8e4nv": "e4m3", "fp8e5": "e5m2", "i1": "u8", "u1": "u8"}
_DESCRIPTOR = re.compile(r"tensordesc\w*<(\w+)\[([^]]*)\]")
_SCRATCH = (("global_scratch", "pointer"), ("profile_scratch", "pointer"))
"""Triton adds these parameters to every kernel."""


def declare_parameters() -> None:
    """Have each kernel that Triton loads from now on declare its parameters."""
    when_defined("triton.compiler.compiler", "CompiledKernel", _patch)


def _patch(kernel_class: Any) -> None:
    load = kernel_class._init_handles  # noqa: SLF001

    @functools.wraps(load)
    def declare_and_load(kernel: Any) -> None:
        if kernel.module is not None:
            return
        from warplens.dropin.model.code import declaring

        maps = iter(getattr(kernel.metadata, "tensordesc_meta", None) or ())
        arguments = kernel.src.signature.items()
        declared = [each for name, type in arguments for each in _parameters(str(name), type, maps)]
        with declaring(kernel.name, [*declared, *_SCRATCH]):
            load(kernel)

    kernel_class._init_handles = declare_and_load  # noqa: SLF001


def _parameters(name: str, type: Any, maps: Iterator[object]) -> Iterator[tuple[str, str]]:
    """Yield the name and the type of each parameter that one of Triton's arguments becomes."""
    if isinstance(type, tuple):
        for position, inner in enumerate(type):
            yield from _parameters(f"{name}_{position}", inner, maps)
    elif descriptor := _DESCRIPTOR.match(type):
        yield from _descriptor(name, descriptor[1], descriptor[2].count(",") + 1, next(maps, None) is not None)
    elif type != "constexpr":
        element = type.removeprefix("*k").removeprefix("*")  # A pointer to constants starts with `*k`.
        yield name, _TYPES.get(element, element) + "*" * type.startswith("*")


def _descriptor(name: str, element: str, rank: int, is_tensor_map: bool) -> Iterator[tuple[str, str]]:
    """Yield a tensor descriptor's parameters. If the GPU has no tensor maps, its fields take the place of one."""
    from triton.tools.tensor_descriptor import TensorDescriptor

    def each_axis(field: str, type: str) -> list[tuple[str, str]]:
        return [(f"{name}_{field}{axis}", type) for axis in range(rank)]

    if is_tensor_map:
        yield name, ""
    else:
        yield name, f"{_TYPES.get(element, element)}*"
        yield from each_axis("base_shape", "i64") + each_axis("base_stride", "i64")
        flags = ("padding", "round_f32_to_tf32")
        yield from ((f"{name}_{flag}", "u8") for flag in flags if hasattr(TensorDescriptor, flag))
    yield from each_axis("shape", "i32") + each_axis("stride", "i64")
