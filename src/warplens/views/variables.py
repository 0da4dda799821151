"""Format a variable of the source, with its value in each lane."""

import numpy as np

from warplens.program.arch import WARP_SIZE
from warplens.program.types import ArrayType, Pointer, Scalar, Struct, Type, c_name
from warplens.tracing.variables import Rows, VariableValue, dtype_of
from warplens.views import lanes

_MOST_ELEMENTS = 8
_UNKNOWN = "?"
_NO_VALUE = "no value here"


def _value(type: Type, data: Rows) -> str:
    """Format one lane's bytes as a value of a type, in C's notation."""
    if isinstance(type, Struct):
        parts = (f"{field.name} = {_value(field.type, data[field.offset :])}" for field in type.fields)
        return "{" + ", ".join(parts) + "}"
    if isinstance(type, ArrayType):
        size = type.element.size
        elements = [_value(type.element, data[size * i :]) for i in range(min(type.count, _MOST_ELEMENTS))]
        return "{" + ", ".join(elements + ["…"] * (type.count != len(elements) or not elements)) + "}"
    data = data[: type.size]
    if len(data) < type.size or np.ma.getmaskarray(data).any():
        return _UNKNOWN
    dtype = dtype_of(type)
    if isinstance(type, Scalar) and not dtype.shape:
        return str(np.frombuffer(data.data.tobytes(), dtype)[0])
    return (
        hex(int.from_bytes(data.data.tobytes(), "little"))
        if isinstance(type, Scalar | Pointer) or type.size <= 16
        else "…"
    )


def of_each_lane(found: VariableValue) -> list[str]:
    return [_value(found.type, found.rows[lane]) for lane in range(WARP_SIZE)]


def by_lane(found: VariableValue, active: int) -> str:
    """Format the active lanes' values, grouping lanes with equal ones. If most differ, list them in lane order."""
    chosen = [lane for lane in range(WARP_SIZE) if active >> lane & 1]
    texts = [_value(found.type, found.rows[lane]) for lane in chosen]
    masks: dict[str, int] = {}
    for lane, text in zip(chosen, texts, strict=True):
        masks[text] = masks.get(text, 0) | 1 << lane
    if len(masks) == 1:
        return _NO_VALUE if texts[0] == _UNKNOWN else texts[0]
    if len(masks) > 4 and not isinstance(found.type, Struct | ArrayType):
        return f"{' '.join(texts)} in lanes {lanes.numbers(active)}"
    return "; ".join(f"{text} in lanes {lanes.numbers(mask)}" for text, mask in masks.items())


def described(name: str, found: VariableValue, active: int) -> str:
    """Format a variable's type, its name, the registers that hold it, and its values."""
    where = f" ({', '.join(map(str, found.registers))})" if found.registers else ""
    values = by_lane(found, active)
    return f"{c_name(found.type)} {name}{where} {'has' if values == _NO_VALUE else '='} {values}"
