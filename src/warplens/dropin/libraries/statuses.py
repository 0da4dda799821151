"""How a stand-in refuses a call.

A `Failure` with INVALID_VALUE, INVALID_HANDLE or NOT_SUPPORTED becomes the library's status of that meaning. A
`LibraryFailure` names any other status of the library.
"""

from warplens.dropin.status import Failure, LibraryFailure, Status


def require_or(code: int, condition: object) -> None:
    """Fail with a library's own status unless the condition holds."""
    if not condition:
        raise LibraryFailure(code)


def require_valid(condition: object, rule: str) -> None:
    """Fail with INVALID_VALUE unless the condition holds, and tell the user which rule the call broke."""
    if not condition:
        raise Failure(Status.INVALID_VALUE, rule)


def require_supported(condition: object, rule: str) -> None:
    """Fail with NOT_SUPPORTED for something that NVIDIA's library lacks too. No work is lost that a GPU would do."""
    if not condition:
        raise Failure(Status.NOT_SUPPORTED, rule)
