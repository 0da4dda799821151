"""The largest inputs that are read. docs/inputs.md lists them."""

from warplens.errors import InputError

MIB = 1 << 20
BINARY_BYTES = 4096 * MIB
TEXT_BYTES = 256 * MIB
CUBIN_BYTES = 512 * MIB
LAUNCH_BYTES = 20480 * MIB
LINE_CHARACTERS = 65536
KERNEL_INSTRUCTIONS = 1_000_000
MODULE_DATA_BYTES = 4095 * MIB
TOOL_SECONDS = 600


def enforce(what: str, amount: int, limit: int) -> None:
    """Raise an `InputError` if `amount` exceeds `limit`. `what` names the quantity in the message."""
    if amount > limit:
        raise InputError(f"{what} is {amount:,}, past the limit of {limit:,}")
