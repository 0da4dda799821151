"""Add to a kernel the names and types of its parameters, where a framework knows them and the cubin does not."""

import re
from collections.abc import Sequence
from dataclasses import replace

from warplens.program.module import ModuleInfo, Parameter
from warplens.program.types import Pointer, Scalar

Declarations = Sequence[tuple[str, str]]
"""Each parameter's name, and its type as `str` spells that, such as `f32*`. Any other text is an unknown type."""

_SCALAR = re.compile(r"[iu](?:8|16|32|64)|b?f16|f32|f64|e4m3|e5m2")


def _declared(parameter: Parameter, name: str, spelling: str) -> Parameter:
    element = spelling.removesuffix("*")
    scalar = Scalar(element) if _SCALAR.fullmatch(element) else None
    type = Pointer(scalar) if spelling.endswith(("*", "pointer")) else scalar
    fits = type and type.size == parameter.size
    return replace(parameter, type=type if fits else parameter.type, name=name if name.isidentifier() else None)


def with_declarations(module: ModuleInfo, symbol: str, declarations: Declarations) -> ModuleInfo:
    """Return a module in which one kernel has these parameters, unless it has another number of them."""
    kernel = module.kernel(symbol)
    if not kernel or not kernel.parameters or len(kernel.parameters) != len(declarations):
        return module
    parameters = tuple(_declared(each, *said) for each, said in zip(kernel.parameters, declarations, strict=True))
    kernels = [replace(kernel, parameters=parameters) if each is kernel else each for each in module.kernels]
    return replace(module, kernels=kernels)
