"""The statuses of `syrk`, `sytrd`, `gesvdp`, `gtsv2` and `csrlsvqr`.

A call with odd sizes is only captured, into a graph that is never launched. `csrlsvqr` can't be captured, so it always
gets a valid matrix.
"""

import numpy as np
from library_probe import (
    CODE,
    SIZE,
    WORKSPACE,
    A,
    B,
    C,
    D,
    X,
    Y,
    answer,
    call,
    discarded,
    get,
    line,
    main,
    put,
    scalar,
    sketch,
    status,
)

SIZES, CHOICES, LEADING = (-1, 0, 1, 2, 5), (-1, 0, 1, 2, 3), (-1, 0, 1, 2, 3, 4)


def vary(function, set_stream, handle, valid, **others):
    """Print a line for each of `others`: the function's status with each of its values, and the rest valid."""
    for name, values in others.items():
        found = []
        for value in values:
            with discarded() as stream:
                call(set_stream, handle, stream)
                found.append(status(function, handle, *(valid | {name: value}).values()))
        line(f"{function}.{name}", *found)


def syrk():
    valid = {"fill": 0, "op": 0, "n": 4, "k": 3, "alpha": scalar(1, "c64"), "a": A, "lda": 6, "beta": scalar(1, "c64")}
    handle, valid = answer("cublasCreate"), valid | {"c": C, "ldc": 6}
    for letter in "DZ":
        others = {"fill": CHOICES, "op": CHOICES, "n": SIZES, "k": SIZES, "lda": LEADING, "ldc": LEADING}
        vary(f"cublas{letter}syrk", "cublasSetStream", handle, valid, **others)


def sytrd():
    valid = {"uplo": 0, "n": 4, "a": A, "lda": 6, "d": B, "e": C, "tau": D, "work": WORKSPACE, "lwork": SIZE // 32}
    others = {"uplo": CHOICES, "n": SIZES, "lda": LEADING}
    vary("cusolverDnDsytrd", "cusolverDnSetStream", answer("cusolverDnCreate"), valid | {"info": X}, **others)


def gesvdp():
    f64 = CODE["f64"]
    valid = {"params": answer("cusolverDnCreateParams"), "jobz": 1, "econ": 1, "m": 4, "n": 3, "ta": f64, "a": A}
    valid |= {"lda": 6, "ts": f64, "s": B, "tu": f64, "u": C, "ldu": 6, "tv": f64, "v": D, "ldv": 6, "compute": f64}
    valid |= {"work": WORKSPACE, "bytes": SIZE, "host": np.zeros(SIZE, np.uint8), "host_bytes": SIZE, "info": X}
    others = {"jobz": (-1, 2), "m": (-1,), "n": (-1,), "lda": (-1, 3), "ldu": (-1, 3), "ldv": (-1, 2), "ts": (0,)}
    handle = answer("cusolverDnCreate")
    vary("cusolverDnXgesvdp", "cusolverDnSetStream", handle, valid | {"error": np.zeros(1)}, **others)


def gtsv2():
    handle, diagonals = answer("cusparseCreate"), {"dl": A, "d": B, "du": C, "x": D}
    valid = {"m": 4, "n": 2, **diagonals, "ldb": 6, "buffer": WORKSPACE}
    vary("cusparseDgtsv2", "cusparseSetStream", handle, valid, m=(*SIZES, 3), n=SIZES, ldb=LEADING)
    valid = {"m": 4, **diagonals, "count": 2, "stride": 6, "buffer": WORKSPACE}
    vary("cusparseDgtsv2StridedBatch", "cusparseSetStream", handle, valid, m=(*SIZES, 3), count=SIZES, stride=LEADING)


def csrlsvqr():
    handle, description = answer("cusolverSpCreate"), answer("cusparseCreateMatDescr")
    put(B, range(0, 17, 4), "i32")
    put(C, [*range(4)] * 4, "i32")
    put(X, [1, 2, 3, 4], "f64")
    matrix = np.random.RandomState(0).uniform(-1, 1, (4, 4)) + 3 * np.eye(4)

    def solve(ordering=0):
        put(A, matrix.ravel(), "f64")
        found = status("cusolverSpDcsrlsvqr", handle, 4, 16, description, A, B, C, X, 1e-9, ordering, Y, singularity)
        return found, *([] if found else singularity)

    singularity = np.int32([7])
    for ordering in range(4):
        line(f"csrlsvqr.ordering{ordering}", *solve(ordering))
        line(f"csrlsvqr.ordering{ordering}.x", *sketch(get(Y, 4, "f64")))
    matrix[:, 2] = matrix[:, 1]
    line("csrlsvqr.singular", *solve())
    for kind in (1, 2, 3):
        call("cusparseSetMatType", description, kind)
        line(f"csrlsvqr.type{kind}", *solve())


if __name__ == "__main__":
    main(syrk, sytrd, gesvdp, gtsv2, csrlsvqr)
