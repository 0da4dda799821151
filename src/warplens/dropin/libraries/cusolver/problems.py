"""One call of a cuSOLVER function: its arguments by name, the rules for them, and its operands.

A routine has up to ten C functions: one for each type, a generic one, and their batched forms. They order their
parameters differently but name them alike, so one definition serves them all, and their functions for workspace sizes.
"""

import functools
import re
from collections.abc import Callable, Container

import numpy as np

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, api
from warplens.dropin.libraries import lapack
from warplens.dropin.libraries.cusolver.handles import SolverHandle
from warplens.dropin.libraries.datatypes import DTYPES, LETTERS, Array, DType
from warplens.dropin.libraries.operands import compute, refuse_capture
from warplens.dropin.libraries.strided import StridedArray
from warplens.dropin.marshalling import write_number
from warplens.dropin.status import LibraryFailure, require, unsupported

_ALIASES = {"aarray": "a", "devipiv": "ipiv", "devinfo": "info", "infoarray": "info", "vt": "v", "ldvt": "ldv"}
_ALIASES |= {"workspace": "work", "bufferondevice": "work", "workspaceinbytesondevice": "lwork"}
_ALIASES |= {"datatypevt": "datatypev"}
_NATURAL = range(1 << 63)
_VALUES: dict[str, Container[int]] = {
    **dict.fromkeys(["m", "n", "k", "nrhs", "rank", "batchsize"], _NATURAL),
    **dict.fromkeys(["uplo", "side", "diag", "jobz", "jobvl", "jobvr"], range(2)),
    **dict.fromkeys(["jobu", "jobvt"], tuple(b"ASON")),
    "trans": range(3),
    "itype": range(1, 4),
}
"""The values that a parameter can have in any function."""
_CHECKED_FOR_SIZES = {
    "X?potrf": "uplo",
    "gesvdj": "m n",
    "gesvdaStridedBatched": "n",
    "syev(d|j|jBatched)": "n batchsize",
    "sygvd": "uplo n",
    "Xgeqrf|Xtrtri|Xsyev.*": "types",
    "Xgeev|Xgesvd": "m n types",
}
"""What the function for a routine's workspace size checks. It accepts anything else."""
_WAITS = re.compile(r"sytrf|X?gesvd[jp]?|gesvdaStridedBatched|X?syevd|syevj|sygvd|Xgeev")
"""The routines that a stream capture can't record."""
_WORKSPACE_ELEMENTS = 64
"""The stand-ins need no workspace. They ask for a small one, so that a wrong or shared one is found."""
_TYPES = [LETTERS[letter] for letter in "SDCZ"]
_INT32 = np.dtype(np.int32)


@functools.cache
def _parameters(symbol: str) -> dict[str, str]:
    """Return the type of each parameter after the handle, by a name that all of a routine's functions share."""
    signature = abi.signature(symbol)
    assert signature
    names = (name.lower().removeprefix("d_") for name in signature.names[1:])
    return {_ALIASES.get(name, name): type for name, type in zip(names, signature.parameters[1:], strict=True)}


class Problem:
    """The arguments of a call are its attributes, by the names of their parameters in lower case."""

    def __init__(self, solver: SolverHandle, call: ApiCall, routine: str, values: tuple[int, ...]) -> None:
        self.solver, self.call, self.routine = solver, call, routine
        self._declared = _parameters(call.symbol)
        self._arguments = dict(zip(self._declared, values, strict=True))
        self.is_generic = routine.startswith("X")
        self.type = self.datatypea if self.is_generic else LETTERS[call.name.removeprefix("cusolverDn")[0]]
        self.batch = self.get("batchsize", 1)

    def __getattr__(self, name: str) -> int:
        if name not in self._arguments:
            raise AttributeError(f"{self.call.name} has no parameter {name}")
        return self._arguments[name]

    def get(self, name: str, default: int) -> int:
        return self._arguments.get(name, default)

    @property
    def is_complex(self) -> bool:
        return self.type in (C.CUDA_C_32F, C.CUDA_C_64F)

    @property
    def is_lower(self) -> bool:
        return self.uplo == C.CUBLAS_FILL_MODE_LOWER

    def _dtype(self, name: str) -> DType:
        """Return an argument's type. Singular values, tridiagonal forms and Hermitian eigenvalues are real."""
        if name in ("ipiv", "info"):
            return _INT32 if self._declared[name] == "*i32" else np.dtype(np.int64)
        dtype = DTYPES[self.type]
        if name == "w" and self.routine == "Xgeev":
            return dtype if self.datatypew == self.type else np.result_type(dtype, np.complex64)
        return np.zeros(0, dtype).real.dtype if name in ("w", "s", "d", "e") else dtype

    def _has_valid_types(self) -> bool:
        """Return whether the arguments' data types agree. A function with only one matrix ignores the compute type."""
        codes = {name.removeprefix("datatype"): code for name, code in self._arguments.items() if "datatype" in name}
        if len(codes) > 1:
            codes["a"] = self.get("computetype", self.type)
        return self.type in _TYPES and all(
            code in _TYPES and DTYPES[code] == self._dtype(name) for name, code in codes.items()
        )

    def _type_failure(self) -> LibraryFailure:
        statuses = {"Xsytrs": C.CUSOLVER_STATUS_MATRIX_TYPE_NOT_SUPPORTED, "Xtrtri": C.CUSOLVER_STATUS_NOT_SUPPORTED}
        status = statuses.get(self.routine, C.CUSOLVER_STATUS_INVALID_VALUE)
        return LibraryFailure(status, "its data types are not one of the combinations that cuSOLVER has")

    def _is_valid(self, name: str) -> bool:
        return name not in _VALUES or name not in self._arguments or self._arguments[name] in _VALUES[name]

    def _number(self, name: str) -> int | None:
        """Return what `info` gets for a bad argument. Most generic functions number theirs as the typed ones do."""
        names = list(self._arguments)
        if re.fullmatch("X(potr.|geqrf|gesvd)", self.routine):
            names = [each for each in names if each != "params" and "datatype" not in each]
        if re.fullmatch("X?getrs|Xgeev", self.routine) or (self.routine, name) == ("potrfBatched", "batchsize"):
            return None
        return (names.index(name) + 1) * (1 if re.fullmatch("potr.Batched", self.routine) else -1)

    def check(self, **rules: bool) -> None:
        """Refuse the first argument that is out of its range or breaks its rule, and put its number in `info`."""
        if not self._has_valid_types():
            if not re.fullmatch("X(potrs|getrs|sytrs|geev|gesvd)", self.routine):
                self._report(0)
            raise self._type_failure()
        for name, value in self._arguments.items():
            if not (self._is_valid(name) and rules.get(name, True)):
                self.refuse(f"{name} can't be {value} here", self._number(name))

    def require_pivots(self) -> None:
        if self.n and not self.ipiv:
            raise unsupported(f"{self.call.name} without pivoting")

    def refuse(self, reason: str, info: int | None) -> None:
        self._report(info)
        raise LibraryFailure(C.CUSOLVER_STATUS_INVALID_VALUE, reason)

    def _report(self, info: int | None) -> None:
        if info is not None and self.info:
            place = StridedArray("info", self.info, _INT32, is_written=True)
            compute(self.solver.stream, self.call, np.copyto, place, info)

    def give_workspace_size(self) -> None:
        checked = next((names for each, names in _CHECKED_FOR_SIZES.items() if re.fullmatch(each, self.routine)), "")
        if "types" in checked and not self._has_valid_types():
            raise self._type_failure()
        require(all(map(self._is_valid, checked.split())))
        write_number(self.lwork, _WORKSPACE_ELEMENTS, 8 if self.is_generic else 4)
        if self.is_generic:
            write_number(self.workspaceinbytesonhost, 0, 8)

    def matrices(self, name: str, rows: int, columns: int) -> StridedArray:
        """The matrices of the batch. Without a table of pointers or a stride, each follows the one before it."""
        leading = self._arguments[f"ld{name}"]
        stride = self.get(f"stride{name}", leading * columns)
        shape, is_indirect = (self.batch, rows, columns), self._declared[name].startswith("**")
        return StridedArray(
            name.upper(), self._arguments[name], self._dtype(name), shape, (stride, 1, leading), is_indirect
        )

    def vectors(self, name: str, length: int) -> StridedArray:
        """A vector for each matrix of the batch. Pivots are optional."""
        length = 0 if name == "ipiv" and not self.ipiv else length
        strides = self.get(f"stride{name}", length), 1
        label = name.upper() if len(name) == 1 else name
        return StridedArray(label, self._arguments[name], self._dtype(name), (self.batch, length), strides)

    def solve(self, function: Callable[..., int | None], *operands: StridedArray) -> None:
        """Submit a command that calls a function for each matrix of the batch. The function returns `info`, if any."""

        def solve_each(infos: Array, workspace: Array, *arrays: Array) -> None:
            found = [function(*each) or 0 if each[0].size else 0 for each in zip(*arrays, strict=True)]
            infos[:, 0] = found[: len(infos)]

        lapack.require_scipy(self.call)
        if _WAITS.fullmatch(self.routine):
            failed = (
                C.CUSOLVER_STATUS_EXECUTION_FAILED if self.routine == "gesvdj" else C.CUSOLVER_STATUS_INTERNAL_ERROR
            )
            refuse_capture(self.solver.stream, failed)
        infos = self.vectors("info", 1).written()
        infos = infos._replace(shape=(1, 1)) if self.routine == "potrsBatched" else infos
        compute(self.solver.stream, self.call, solve_each, infos, self._workspace(all(operands[0].shape)), *operands)

    def _workspace(self, is_needed: bool) -> StridedArray:
        size = min(self.get("lwork", _WORKSPACE_ELEMENTS), _WORKSPACE_ELEMENTS)
        size = max(size, 0) if is_needed and "work" in self._arguments else 0
        dtype = np.dtype(np.uint8) if self.is_generic else DTYPES[self.type]
        return StridedArray("the workspace", self.get("work", 0), dtype, (size,), (1,), is_written=True)


def _symbols(routine: str) -> list[str]:
    """LAPACK calls a complex routine unitary or Hermitian, where the real one is orthogonal or symmetric."""
    if routine.startswith("X"):
        return [f"cusolverDn{routine}"]
    as_complex = re.sub("^sy(?=ev|gv|trd)", "he", re.sub("^or", "un", routine))
    return [f"cusolverDn{letter}{routine if letter in 'SD' else as_complex}" for letter in "SDCZ"]


Definition = Callable[[Problem], None]


def _register(symbol: str, routine: str, definition: Definition) -> None:
    @api(symbol)
    def serve(solver: SolverHandle, *values: int, call: ApiCall) -> None:
        definition(Problem(solver, call, routine, values))


def routines(names: str) -> Callable[[Definition], Definition]:
    """Register a definition for all the C functions of some routines, such as `potrf Xpotrf`."""

    def register(definition: Definition) -> Definition:
        for routine in names.split():
            for symbol in _symbols(routine):
                _register(symbol, routine, definition)
                if f"{symbol}_bufferSize" in abi.FUNCTIONS:
                    _register(f"{symbol}_bufferSize", routine, Problem.give_workspace_size)
        return definition

    return register
