"""Answer the `GetProperty` call by which a program asks for a part of a library's version."""

from collections.abc import Sequence

from warplens.dropin.abi import C
from warplens.dropin.status import require


def version_part(which: int, parts: Sequence[int]) -> int:
    """Return the major version, the minor version or the patch level. Any other property is an invalid value."""
    require(C.MAJOR_VERSION <= which <= C.PATCH_LEVEL)
    return parts[which]
