"""cuSPARSE's products, conversions and triangular solvers: their statuses, and sketches of their results.

Every array lies in a large buffer of zeros, so a bad size that is accepted does no harm.
"""

import itertools
import re

import numpy as np
from library_probe import (
    CODE,
    DTYPE,
    LETTERS,
    SIZE,
    WORKSPACE,
    A,
    answer,
    call,
    discarded,
    get,
    line,
    main,
    parameters,
    put,
    scalar,
    sketch,
    status,
    under_capture,
)

HANDLE = answer("cusparseCreate")
SLOT = 1 << 14
ORDER, BATCH_STRIDE = 4, 64
PATTERN = np.array([[1, 0, 1, 0], [1, 1, 0, 0], [0, 1, 1, 1], [1, 0, 0, 1]])
DEFAULTS = {"format": "Csr", "index": 2, "base": 0, "opa": 0, "opb": 0, "alg": 0, "order_b": 1, "order_c": 1}
DEFAULTS |= {"types": "f32 f32 f32 f32", "attributes": (), "batches": (1, 1, 1), "longer": "", "beta": 2}


class Case:
    """The operands of one call. Sparse matrices have `PATTERN`, and `longer` names a size that is one too large."""

    def __init__(self, **changes):
        vars(self).update(DEFAULTS | changes)
        call("cudaMemset", A, 0, 64 * SLOT)
        call("cusparseSetStream", HANDLE, 0)
        self.slots = itertools.count(A + SLOT, SLOT)
        self.random = np.random.RandomState(0)
        self.arrays = {}
        self.kinds = dict(zip(("a", "b", "c", "compute"), self.types.split(), strict=True))
        compute = self.kinds["compute"]
        self.given = {"handle": HANDLE, "opa": self.opa, "opb": self.opb, "alg": self.alg, "computetype": CODE[compute]}
        self.given |= {"alpha": scalar(3, compute), "beta": scalar(self.beta, compute)}

    def array(self, name, values, kind):
        self.arrays[name] = next(self.slots), kind
        put(self.arrays[name][0], values, kind)
        return self.arrays[name][0]

    def numbers(self, name, kind):
        values = self.random.randint(1, 5, (2, 256))
        return self.array(name, values[0] + 1j * values[1] if kind[0] == "c" else values[0], kind)

    def indices(self, name, values):
        batches = np.tile(np.pad(values + self.base, (0, BATCH_STRIDE - len(values))), 3)
        return self.array(name, batches.astype(np.int64 if self.index == 3 else np.int32).view(np.int32), "i32")

    def compressed(self, name, pattern=PATTERN):
        starts = np.cumsum([0, *pattern.sum(axis=1), 0])
        return self.indices(f"{name}_offsets", starts), self.indices(f"{name}_indices", pattern.nonzero()[1])

    def shape(self, name):
        return [ORDER + (self.longer == f"{name}_{side}") for side in ("rows", "columns")]

    def sparse(self, name, count=PATTERN.sum(), pattern=PATTERN):  # noqa: B008
        first, second = self.compressed(name, pattern)
        first = self.indices(f"{name}_offsets", pattern.nonzero()[0]) if self.format == "Coo" else first
        arrays = first, second, self.numbers(name, self.kinds[name])
        types = *[self.index] * (1 if self.format == "Coo" else 2), self.base, CODE[self.kinds[name]]
        matrix = answer(f"cusparseCreate{self.format}", *self.shape(name), count, *arrays, *types)
        for attribute, value in enumerate(self.attributes):
            call("cusparseSpMatSetAttribute", matrix, attribute, np.array([value], np.int32), 4)
        if (batch := self.batches["abc".index(name)]) > 1:
            family, strides = ("Coo", 1) if self.format == "Coo" else ("Csr", 2)
            status(f"cusparse{family}SetStridedBatch", matrix, batch, *[BATCH_STRIDE] * strides)
        return matrix

    def dense(self, name):
        kind, order = self.kinds[name], self.order_c if name == "c" else self.order_b
        matrix = answer("cusparseCreateDnMat", *self.shape(name), 6, self.numbers(name, kind), CODE[kind], order)
        call("cusparseDnMatSetStridedBatch", matrix, self.batches["abc".index(name)], BATCH_STRIDE)
        return matrix

    def vector(self, name):
        kind = self.kinds[name]
        return answer("cusparseCreateDnVec", self.shape(name)[0], self.numbers(name, kind), CODE[kind])

    def run(self, *names):
        """Call functions until one fails, and return its status."""
        for name in names:
            arguments = [self.argument(name, parameter) for parameter in parameters(f"cusparse{name}")]
            if found := status(f"cusparse{name}", *arguments):
                return found
        return 0

    def argument(self, function, name):
        if name in self.given:
            return self.given[name]
        if "buffersize" in name:
            return np.array([SIZE // 4])
        assert re.search("buffer|workspace", name), (function, name)
        return WORKSPACE + SIZE // 2 * name.endswith("2")

    def values(self):
        return np.concatenate([get(address, 256, kind) for address, kind in self.arrays.values()])


def spmv(case):
    case.given |= {"mata": case.sparse("a"), "vecx": case.vector("b"), "vecy": case.vector("c")}
    return "SpMV_bufferSize", "SpMV"


def spmm(case):
    case.given |= {"mata": case.sparse("a"), "matb": case.dense("b"), "matc": case.dense("c")}
    return "SpMM_bufferSize", "SpMM_preprocess", "SpMM"


def sddmm(case):
    case.given |= {"mata": case.dense("a"), "matb": case.dense("b"), "matc": case.sparse("c")}
    return "SDDMM_bufferSize", "SDDMM_preprocess", "SDDMM"


def spsv(case):
    case.attributes = case.attributes or (0, 0)
    spmv(case)
    case.given["spsvdescr"] = answer("cusparseSpSV_createDescr")
    return "SpSV_bufferSize", "SpSV_analysis", "SpSV_solve"


def spsm(case):
    case.attributes = case.attributes or (0, 0)
    spmm(case)
    case.given["spsmdescr"] = answer("cusparseSpSM_createDescr")
    return "SpSM_bufferSize", "SpSM_analysis", "SpSM_solve"


def spgemm(case):
    case.given |= {"mata": case.sparse("a"), "matb": case.sparse("b"), "matc": case.sparse("c", 0, 0 * PATTERN)}
    case.given |= {"spgemmdescr": answer("cusparseSpGEMM_createDescr"), "beta": scalar(0)}
    sized = {"buffersize1": np.array([0]), "buffersize2": np.array([0])}
    case.given |= sized | {"externalbuffer1": 0, "externalbuffer2": 0}
    for number, step in enumerate(("SpGEMM_workEstimation", "SpGEMM_compute"), 1):
        if case.alg or case.run(step):
            return (step,)
        case.given[f"externalbuffer{number}"] = answer("cudaMalloc", sized[f"buffersize{number}"][0] + 1)
        if case.run(step):
            return (step,)
    arrays = (case.arrays[name][0] for name in ("c_offsets", "c_indices", "c"))
    status("cusparseCsrSetPointers", case.given["matc"], *arrays)
    return ("SpGEMM_copy",)


def to_dense(case):
    case.given |= {"mata": case.sparse("a"), "matb": case.dense("b")}
    return "SparseToDense_bufferSize", "SparseToDense"


def to_sparse(case):
    case.given |= {"mata": case.dense("a"), "matb": case.sparse("b", 0, 0 * PATTERN)}
    put(case.arrays["a"][0], np.pad(PATTERN, (0, 2)) * np.arange(1, 7), case.kinds["a"])
    steps = "DenseToSparse_bufferSize", "DenseToSparse_analysis"
    if case.alg or case.run(*steps):
        return steps
    arrays = (case.arrays[name][0] for name in ("b_offsets", "b_indices", "b"))
    call(f"cusparse{case.format}SetPointers", case.given["matb"], *arrays)
    return ("DenseToSparse_convert",)


def gather(case):
    arrays = case.indices("indices", np.array([3, 0])), case.numbers("a", case.kinds["a"])
    sparse = answer("cusparseCreateSpVec", case.shape("a")[0], 2, *arrays, case.index, case.base, CODE[case.kinds["a"]])
    case.given |= {"vecx": sparse, "vecy": case.vector("b")}
    return ("Gather",)


GENERIC = spmv, spmm, sddmm, spsv, spsm, spgemm, to_dense, to_sparse, gather
COMPLEX = {"types": "c64 c64 c64 c64"}
VARIANTS = [
    {},
    {"base": 1},
    {"index": 3},
    {"beta": 0},
    {"order_b": 2},
    {"order_c": 2},
]
VARIANTS += [{"attributes": (1, 0)}, {"attributes": (0, 1)}]
VARIANTS += [COMPLEX | {name: value} for name in ("opa", "opb") for value in (1, 2)]
VARIANTS += [{"batches": each} for each in ((2, 2, 2), (1, 2, 2), (2, 1, 2), (1, 1, 2), (2, 2, 1), (3, 2, 2))]
SIDES = [f"{name}_{side}" for name in "abc" for side in ("rows", "columns")]
OTHERS = {"opa": (-1, 1, 2, 3), "opb": (-1, 1, 2, 3), "alg": range(-1, 16), "longer": SIDES}


def outcome(operation, **changes):
    case = Case(**changes)
    steps = operation(case)
    if not case.alg:
        return case.run(*steps), case
    with discarded() as stream:  # An algorithm for another format may read other arrays.
        call("cusparseSetStream", HANDLE, stream)
        return case.run(*steps), case


def generic():
    for operation, format in itertools.product(GENERIC, ("Csr", "Csc", "Coo")):
        label = f"cusparse.{operation.__name__}.{format}"
        for number, changes in enumerate(VARIANTS):
            found, case = outcome(operation, format=format, **changes)
            line(f"{label}.{number}", *[found] if found else sketch(case.values()))
        for name, values in OTHERS.items():
            line(f"{label}.{name}", *(outcome(operation, format=format, **{name: value})[0] for value in values))


def types():
    """For each operation, the types of A, B, C and the computation that it accepts."""
    kinds = "i8", "i32", "f16", "bf16", "f32", "f64", "c32", "c64"
    tried = {(a, a, c, compute) for a in kinds for c in (a, "f32", "i32") for compute in (a, c, "f32")}
    tried |= {(a, b, b, b) for a in kinds[2:] for b in kinds[4:]}
    for operation in GENERIC:
        found = {"_".join(each): outcome(operation, types=" ".join(each))[0] for each in sorted(tried)}
        line(f"cusparse.{operation.__name__}.types", *(name for name, refused in found.items() if not refused))


def descriptors():
    sizes, choices = (-1, 0, 1, 17, 1 << 31), (-1, 0, 1, 2, 3, 4)
    valid = {"rows": 4, "cols": 4, "size": 4, "nnz": 2, "ld": 4, "idxbase": 0, "valuetype": 0, "order": 1}
    for kind in "Csr", "Csc", "Coo", "DnMat", "DnVec", "SpVec":
        names = parameters(f"cusparseCreate{kind}")[1:]
        given = {name: valid.get(name, 2 if name.endswith("type") else A) for name in names}
        for name, value in given.items():
            others = (0, A + 1) if value == A else choices if re.search("type|base|order", name) else sizes
            found = (status(f"cusparseCreate{kind}", np.array([0]), *(given | {name: x}).values()) for x in others)
            line(f"cusparse.create.{kind}.{name}", *found)
    case = Case()
    for count, stride in itertools.product((-1, 0, 1, 2), (-1, 0, 1, 64)):
        dense = status("cusparseDnMatSetStridedBatch", case.dense("b"), count, stride)
        sparse = status("cusparseCsrSetStridedBatch", Case().sparse("a"), count, stride, stride)
        line(f"cusparse.batch.{count}.{stride}", dense, sparse)
    matrix, descriptor = case.sparse("a"), answer("cusparseCreateMatDescr")
    for attribute in 0, 1, 2:
        found = (status("cusparseSpMatSetAttribute", matrix, attribute, np.array([x]), n) for x, n in [(2, 4), (0, 8)])
        line(f"cusparse.attribute.{attribute}", *found)
    for name in "Type", "FillMode", "DiagType", "IndexBase":
        line(f"cusparse.set.{name}", *(status(f"cusparseSetMat{name}", descriptor, value) for value in choices))
    line("cusparse.null", *(status(f"cusparseDestroy{kind}", 0) for kind in ("", "MatDescr", "SpMat", "DnMat")))
    line("cusparse.pointer_mode", status("cusparseSetPointerMode", HANDLE, 2))


LEGACY = {
    "coo2csr": "Xcoo2csr",
    "csr2coo": "Xcsr2coo",
    "identity": "CreateIdentityPermutation",
    "sort_rows": "Xcoosort_bufferSizeExt XcoosortByRow",
    "sort_columns": "Xcoosort_bufferSizeExt XcoosortByColumn",
    "csrsort": "Xcsrsort_bufferSizeExt Xcsrsort",
    "cscsort": "Xcscsort_bufferSizeExt Xcscsort",
    "csr2csc": "Csr2cscEx2_bufferSize Csr2cscEx2",
    "geam": "?csrgeam2_bufferSizeExt Xcsrgeam2Nnz ?csrgeam2",
    "nnz": "?nnz",
    "compress": "?nnz_compress ?csr2csr_compress",
    "bsrmv": "?bsrmv",
    "bsrmm": "?bsrmm",
    "bsrsv": "?bsrsv2_bufferSize ?bsrsv2_analysis ?bsrsv2_solve Xbsrsv2_zeroPivot",
    "bsrsm": "?bsrsm2_bufferSize ?bsrsm2_analysis ?bsrsm2_solve Xbsrsm2_zeroPivot",
}
NUMBERS = {**dict.fromkeys(["m", "n", "mb", "nb", "kb"], 4), **dict.fromkeys(["nnz", "nnza", "nnzb"], 9)}
NUMBERS |= {"blockdim": 2, "blocksize": 2, "lda": 8, "ldb": 8, "ldc": 8, "ldx": 8}
CHOICES = {"dira": 0, "transa": 0, "transb": 0, "transxy": 0, "policy": 0, "copyvalues": 1, "idxbase": 0, "alg": 1}


def legacy_case(name, letter, settings=None, singular=False, **changes):
    """Return the steps of a function that takes plain arrays, and a case for them."""
    kind = LETTERS[letter]
    case = Case(types=" ".join([kind] * 4), base=(settings or {}).get("IndexBase", 0))
    descriptor = answer("cusparseCreateMatDescr")
    for setting, value in (settings or {}).items():
        call(f"cusparseSetMat{setting}", descriptor, value)
    steps = LEGACY[name].replace("?", letter).split()
    case.given |= NUMBERS | CHOICES | {"idxbase": case.base, "valtype": CODE[kind], "position": np.array([7], np.int32)}
    case.given |= {"nnztotaldevhostptr": case.given["position"], "p": case.array("p", np.arange(9)[::-1], "i32")}
    case.given["info"] = answer(f"cusparseCreateBsrs{'v' if name == 'bsrsv' else 'm'}2Info")
    for matrix, pattern in {"a": PATTERN, "b": PATTERN.T, "c": 0 * PATTERN}.items():
        offsets, indices = case.compressed(matrix, pattern)
        values = case.numbers(matrix, kind)
        roles = {"rowptr": offsets, "colind": indices, "val": values}
        for start, (role, address) in itertools.product(("csr", "csrsorted", "bsrsorted"), roles.items()):
            case.given[start + role + matrix] = address
            case.given.setdefault(start + role, address)
        case.given |= {matrix: values, f"descr{matrix}": descriptor}
    case.given |= {"cscval": values, "csccolptr": offsets, "cscrowind": indices, "nnzperrowcol": indices}
    case.given |= {"descr": descriptor, "nnzperrow": case.array("counts", [0], "i32"), "nnzc": case.given["position"]}
    case.given["tol"] = 2.0
    case.given |= {"f": case.given["b"], "x": case.numbers("x", kind), "y": values}
    case.given["coorowind"] = case.indices("rows", PATTERN.nonzero()[0] * (name == "coo2csr"))
    unsorted = case.indices("unsorted", np.array([2, 0, 1, 0, 3, 1, 2, 3, 0]))
    case.given |= {"coorowsa": case.indices("shuffled", np.array([3, 1, 1, 0, 2, 3, 0, 1, 2])), "coocolsa": unsorted}
    case.given |= {"csrcolinda": unsorted, "cscrowinda": unsorted, "csccolptra": case.given["csrrowptr"]}
    if name == "coo2csr":
        case.given["csrsortedrowptr"] = offsets
    if singular:
        put(case.given["a"] + 12 * DTYPE[kind]().itemsize, [0], kind)
    case.given |= changes
    return steps, case


def legacy():
    settings = [{"settings": {name: 1}} for name in ("IndexBase", "FillMode", "DiagType", "Type")]
    for name in LEGACY:
        used = {each for step in legacy_case(name, "S")[0] for each in parameters(f"cusparse{step}")}
        variants = [{}, *settings, {"singular": True}]
        variants += [{each: value} for each in CHOICES if each in used - {"idxbase"} for value in (0, 1, 2)]
        letters = "SD" if name == "compress" else "SZ" if "?" in LEGACY[name] or "valtype" in used else "S"
        for letter, (number, changes) in itertools.product(letters, enumerate(variants)):
            steps, case = legacy_case(name, letter, **changes)
            found, position = case.run(*steps), case.given["position"]
            line(f"cusparse.{name}.{letter}.{number}", *[found, *position] if found else sketch(case.values()))
            line(f"cusparse.{name}.{letter}.{number}.host", *position)
        for each in sorted(used & {*NUMBERS, *CHOICES}) * (name != "compress"):
            values = (-1, 3) if each in CHOICES else (-1, 0, 1, 7) if each[:2] in ("ld", "bl") else (-1, 0)
            cases = (legacy_case(name, "S", **{each: value}) for value in values)
            line(f"cusparse.{name}.{each}", *(case.run(*steps) for steps, case in cases))


def captures():
    def captured(name, steps, case):
        case.run(*steps)
        for step in steps:
            found = under_capture(lambda stream, s=step: status("cusparseSetStream", HANDLE, stream) or case.run(s))
            line(f"cusparse.{name}.{step}.captured", *found)
            call("cusparseSetStream", HANDLE, 0)
            case.run(step)

    for operation in GENERIC:
        captured(operation.__name__, operation(case := Case()), case)
    for name in LEGACY:
        captured(name, *legacy_case(name, "S"))


if __name__ == "__main__":
    main(descriptors, generic, types, legacy, captures)
