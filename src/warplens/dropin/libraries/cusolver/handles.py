"""cuSOLVER's handles, the objects that hold its options, and its version."""

from warplens.dropin.abi import C
from warplens.dropin.calls import Pointer, api
from warplens.dropin.libraries.stream_handles import StreamHandle
from warplens.dropin.libraries.versions import version_number, version_part
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.status import Status, require


class SolverHandle(StreamHandle):
    deterministic_mode = C.CUSOLVER_DETERMINISTIC_RESULTS


class Options(HandleObject):
    """The options of an algorithm. The stand-ins always iterate to full precision, and sort their results."""

    if_unknown = Status.INVALID_VALUE


SolverHandle.define_functions("cusolverDn", "Create Destroy SetStream GetStream")


@api("cusolverDnSetDeterministicMode")
def set_deterministic_mode(solver: SolverHandle, mode: int) -> None:
    require(mode in (C.CUSOLVER_DETERMINISTIC_RESULTS, C.CUSOLVER_ALLOW_NON_DETERMINISTIC_RESULTS))
    solver.deterministic_mode = mode


@api("cusolverDnGetDeterministicMode")
def get_deterministic_mode(solver: SolverHandle, out: Pointer) -> None:
    out[0] = solver.deterministic_mode


@api("cusolverDnCreateParams cusolverDnCreateSyevjInfo cusolverDnCreateGesvdjInfo", before_init=True)
def create_options(out: Pointer) -> None:
    out[0] = Options().handle


@api("cusolverDnDestroyParams cusolverDnDestroySyevjInfo cusolverDnDestroyGesvdjInfo", before_init=True)
def destroy_options(options: Options) -> None:
    options.release()


@api(
    "cusolverDnSetAdvOptions cusolverDnXsyevjSetTolerance cusolverDnXsyevjSetMaxSweeps cusolverDnXsyevjSetSortEig "
    "cusolverDnXgesvdjSetTolerance cusolverDnXgesvdjSetMaxSweeps cusolverDnXgesvdjSetSortEig",
    before_init=True,
)
def set_option(options: Options, *values: float) -> None:
    """Each of these chooses an algorithm or lets it do less, so the stand-in's result satisfies any value."""


@api("cusolverGetProperty", before_init=True)
def get_property(which: int, out: Pointer) -> None:
    out[0] = version_part(which, "CUSOLVER")


@api("cusolverGetVersion", before_init=True)
def version(out: Pointer) -> None:
    out[0] = version_number("CUSOLVER")
