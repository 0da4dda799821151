"""How a stand-in refuses a call.

A `Failure` with INVALID_VALUE, INVALID_HANDLE or NOT_SUPPORTED becomes the library's status of that meaning. A
`LibraryFailure` names any other status of the library.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from warplens.dropin.calls import api
from warplens.dropin.model.status import Failure, Status

_F = TypeVar("_F", bound=Callable[..., Any])


class LibraryFailure(Exception):
    """A call fails with `code`, which is a `cublasStatus_t` or a `cufftResult`."""

    def __init__(self, code: int) -> None:
        super().__init__(code)
        self.code = code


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


def library_api(names: str, before_init: bool = False) -> Callable[[_F], _F]:
    """Register a function as `api` does, and return the code of any `LibraryFailure` to the program."""

    def register(function: _F) -> _F:
        @functools.wraps(function)
        def served(*arguments: Any, **keywords: Any) -> Any:
            try:
                return function(*arguments, **keywords)
            except LibraryFailure as failure:
                return failure.code

        api(names, before_init)(served)
        return function

    return register
