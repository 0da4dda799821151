"""cuBLAS's and cuFFT's arguments. A line changes one argument of a valid call, and has the status for each value."""

import numpy as np
from library_probe import (
    CODE,
    SIZE,
    TYPES,
    WORKSPACE,
    A,
    B,
    C,
    D,
    K,
    X,
    Y,
    answer,
    call,
    discarded,
    line,
    main,
    new_stream,
    scalar,
    status,
)

COUNTS, ENUMERATION, STEPS, LEADING = (-1, 0), (-1, 2, 3, 4), (-1, 0), (-1, 0, 7)
COMPUTE_TYPES = [0, 1, 2, 4, 5, 10, 14, 64, 65, 66, 68, 69, 70, 71, 72, 73, 74, 75, 77, 78, 79, 99]
DATA_TYPES = [*(CODE[name] for name in TYPES), 99]
ONE = scalar(1)
# For each parameter: a valid value, and the others to try.
PARAMETERS = {
    **dict.fromkeys(["m", "n", "k", "nrhs"], (8, COUNTS)),
    **dict.fromkeys(["transa", "transb", "side", "uplo", "diag"], (0, ENUMERATION)),
    **dict.fromkeys(["lda", "ldb", "ldc"], (8, LEADING)),
    **dict.fromkeys(["incx", "incy"], (1, STEPS)),
    **dict.fromkeys(["sa", "sb", "sc"], (64, (-64, 0, 1))),
    **dict.fromkeys(["ta", "tb", "tc", "texec"], (0, DATA_TYPES)),
    **dict.fromkeys(["alpha", "beta"], (ONE, (0,))),
    **{
        name: (address, (0,))
        for name, address in {"A": A, "B": B, "C": C, "x": X, "y": Y, "pivots": D, "infos": X}.items()
    },
    "batch": (2, (-1, 0, 70000)),
    "compute": (68, COMPUTE_TYPES),
    "algo": (-1, (-2, 0, 23, 24, 99, 115, 116)),
}
GEMM = "transa transb m n k alpha"
SIGNATURES = {
    "Sgemm Hgemm Zgemm Cgemm3m": f"{GEMM} A lda B ldb beta C ldc",
    "SgemmBatched": f"{GEMM} A lda B ldb beta C ldc batch",
    "SgemmStridedBatched": f"{GEMM} A lda sa B ldb sb beta C ldc sc batch",
    "SgemmEx": f"{GEMM} A ta lda B tb ldb beta C tc ldc",
    "GemmEx": f"{GEMM} A ta lda B tb ldb beta C tc ldc compute algo",
    "GemmBatchedEx": f"{GEMM} A ta lda B tb ldb beta C tc ldc batch compute algo",
    "GemmStridedBatchedEx": f"{GEMM} A ta lda sa B tb ldb sb beta C tc ldc sc batch compute algo",
    "Sgemv Zgemv": "transa m n alpha A lda x incx beta y incy",
    "Sger Cgerc": "m n alpha x incx y incy A lda",
    "Sgeam Zgeam": "transa transb m n alpha A lda beta B ldb C ldc",
    "Saxpy": "n alpha x incx y incy",
    "Sscal": "n alpha x incx",
    "Scopy Sswap": "n x incx y incy",
    "Strsm": "side uplo transa diag m n alpha A lda B ldb",
    "StrsmBatched": "side uplo transa diag m n alpha A lda B ldb batch",
    "SgetrfBatched": "n A lda pivots infos batch",
    "SgetrsBatched": "transa n nrhs A lda pivots B ldb info batch",
    "SgeqrfBatched": "m n A lda B info batch",
    "SgelsBatched": "transa m n nrhs A lda C ldc info infos batch",
}
# The other functions crash on a null pointer to the host.
CHECKS_HOST_POINTERS = ["Sgemm", "Hgemm", "Zgemm", "Cgemm3m", "Sger", "Cgerc", "Sgeam", "Zgeam", "Strsm"]
CHECKS_HOST_POINTERS += ["SgeqrfBatched", "SgelsBatched"]
# These run with their results on the device, since a captured call can't give one to the host.
REDUCTIONS = {
    "Sdot": "n x incx y incy C",
    "DotEx": "n x ta incx y tb incy C tc texec",
    "Snrm2 Sasum Isamax": "n x incx C",
}


def attempt(blas, function, signature, **changes):
    info = np.int32([99])
    valid = {name: value for name, (value, _) in PARAMETERS.items()} | {"info": info}
    with discarded() as stream:
        call("cublasSetStream", blas, stream)
        call("cublasSetWorkspace", blas, WORKSPACE, SIZE)
        result = status(f"cublas{function}", blas, *((valid | changes)[name] for name in signature.split()))
    return f"{result},{info[0]}" if "info" in signature.split() else result


def sweep(blas, table):
    for functions, signature in table.items():
        for function in functions.split():
            names = signature.split()
            line(f"{function}.valid", attempt(blas, function, signature))
            for name in names:
                if name in ("alpha", "beta", "info") and function not in CHECKS_HOST_POINTERS:
                    continue
                values = PARAMETERS[name][1] if name in PARAMETERS else (0,)
                line(f"{function}.{name}", *(f"{v}:{attempt(blas, function, signature, **{name: v})}" for v in values))
            for size in (name for name in names if name in ("m", "n", "k", "batch")):
                bad = {name: 0 for name in names if name.startswith(("ld", "inc")) or name in ("A", "x")}
                line(
                    f"{function}.{size}_0_with_0_for",
                    *(f"{name}:{attempt(blas, function, signature, **{size: 0, name: 0})}" for name in bad),
                )


def functions():
    sweep(answer("cublasCreate"), SIGNATURES)


def reductions():
    blas = answer("cublasCreate")
    call("cublasSetPointerMode", blas, 1)
    sweep(blas, REDUCTIONS)
    for a in TYPES:
        for working in ("f16", "f32", "f64", "c32", "c64"):
            types = {"ta": CODE[a], "tb": CODE[a], "texec": CODE[working]}
            results = (f"{c}:{attempt(blas, 'DotEx', REDUCTIONS['DotEx'], tc=CODE[c], **types)}" for c in TYPES)
            line(f"DotEx.{a}_in_{working}", *results)


def mixed_types():
    blas = answer("cublasCreate")
    for function in ("GemmEx", "GemmStridedBatchedEx", "GemmBatchedEx"):
        for a in TYPES:
            for c in TYPES if function == "GemmEx" else dict.fromkeys([a, "f32", "i32"]):
                types = {"ta": CODE[a], "tb": CODE[a], "tc": CODE[c]}
                line(
                    f"{function}.{a}_to_{c}",
                    *(
                        f"{v}:{attempt(blas, function, SIGNATURES[function], compute=v, **types)}"
                        for v in COMPUTE_TYPES
                    ),
                )
    for function in ("SgemmEx", "CgemmEx"):
        for a in TYPES:
            results = (
                f"{c}:{attempt(blas, function, SIGNATURES['SgemmEx'], ta=CODE[a], tb=CODE[a], tc=CODE[c])}"
                for c in TYPES
            )
            line(f"{function}.{a}_to", *results)


def integer_layouts():
    blas = answer("cublasCreate")
    for c, compute in (("i32", 72), ("f32", 68)):
        for operations in ("NN", "NT", "TN", "TT"):
            base = {
                "ta": CODE["i8"],
                "tb": CODE["i8"],
                "tc": CODE[c],
                "compute": compute,
                "lda": 16,
                "ldb": 16,
                "ldc": 16,
            }
            base |= {"transa": "NT".index(operations[0]), "transb": "NT".index(operations[1])}
            for name, start in {"m": 0, "n": 0, "k": 0, "lda": 16, "ldb": 16, "ldc": 16, "A": A, "B": B}.items():
                results = (
                    f"{v}:{attempt(blas, 'GemmEx', SIGNATURES['GemmEx'], **base | {name: start + v})}"
                    for v in (1, 2, 3, 4, 8)
                )
                line(f"int8_to_{c}_{operations}.{name}", *results)


def settings():
    blas, value = answer("cublasCreate"), np.int32([0])
    for name in ("PointerMode", "AtomicsMode", "SmCountTarget", "MathMode"):
        values = (-1, *range(34)) if name == "MathMode" else (-1, 0, 1, 2, 132, 133, 1000)
        results = []
        for each in values:
            call(f"cublasSet{name}", blas, 0)
            result = status(f"cublasSet{name}", blas, each)
            call(f"cublasGet{name}", blas, value)
            results.append(f"{each}:{result},{value[0]}")
        line(name, *results)
        line(f"{name}.null", status(f"cublasGet{name}", blas, 0), status(f"cublasSet{name}", 0, 0))
    line(
        "workspace",
        *(
            status("cublasSetWorkspace", blas, *each)
            for each in ((0, 0), (0, 1024), (WORKSPACE, 0), (WORKSPACE + 1, 1024))
        ),
    )
    line(
        "null_handle",
        status("cublasSscal", 0, 1, ONE, X, 1),
        status("cublasSetStream", 0, 0),
        status("cublasDestroy", 0),
    )
    line(
        "version",
        status("cublasGetVersion", 0, value),
        status("cublasGetVersion", blas, 0),
        status("cublasGetStream", blas, 0),
    )
    line("property", *(status(f"{library}GetProperty", 3, value) for library in ("cublas", "cublasLt", "cufft")))


def copies():
    host = np.zeros(1024, np.float32)
    for function, valid in {
        "SetVector": {"n": 4, "size": 4, "x": host, "incx": 1, "y": A, "incy": 1},
        "GetVector": {"n": 4, "size": 4, "x": A, "incx": 1, "y": host, "incy": 1},
        "SetMatrix": {"rows": 4, "columns": 4, "size": 4, "A": host, "lda": 4, "B": A, "ldb": 4},
        "GetMatrix": {"rows": 4, "columns": 4, "size": 4, "A": A, "lda": 4, "B": host, "ldb": 4},
    }.items():
        for name in (name for name in valid if name not in "xyAB"):
            line(
                f"{function}.{name}",
                *(f"{v}:{status(f'cublas{function}', *(valid | {name: v}).values())}" for v in (-1, 0, 3)),
            )
            status("cudaGetLastError")


def plans():
    plan, size, c2c = np.int32([0]), np.int64([0]), K["CUFFT_C2C"]
    sizes, embedding = np.int32([8, 8, 8, 8]), np.int32([8, 8, 8, 8])
    many = {
        "rank": 2,
        "n": sizes,
        "inembed": embedding,
        "istride": 1,
        "idist": 64,
        "onembed": embedding,
        "ostride": 1,
        "odist": 64,
        "type": c2c,
        "batch": 2,
    }
    for shape, valid in {
        "1d": {"nx": 8, "type": c2c, "batch": 1},
        "2d": {"nx": 8, "ny": 8, "type": c2c},
        "3d": {"nx": 8, "ny": 8, "nz": 8, "type": c2c},
        "Many": many,
    }.items():
        for name, good in valid.items():
            if isinstance(good, np.ndarray):
                values = {
                    "null": 0,
                    **{f"{a},{b}": np.int32([a, b]) for a, b in ((0, 8), (8, 0), (-1, 8), (8, -1), (4, 8), (8, 4))},
                }
            else:
                values = {v: v for v in (-1, 0, 1, 4)}
            for function in (f"cufftPlan{shape}", f"cufftMakePlan{shape}"):
                results = []
                for label, value in values.items():
                    arguments = (valid | {name: value}).values()
                    arguments = (answer("cufftCreate"), *arguments, size) if "Make" in function else (plan, *arguments)
                    results.append(f"{label}:{status(function, *arguments)}")
                line(f"{function}.{name}", *results)
    plain = many | {"inembed": 0, "onembed": 0}
    for name in ("istride", "idist"):
        line(
            f"cufftPlanMany.plain_{name}",
            *(f"{v}:{status('cufftPlanMany', plan, *(plain | {name: v}).values())}" for v in (-1, 0)),
        )


def typed_plan(source, target, working, sizes=(16,), stride=1):
    plan, sizes = answer("cufftCreate"), np.int64(sizes)
    sides = sizes, stride, 1024, CODE[source], sizes, stride, 1024, CODE[target]
    result = status("cufftXtMakePlanMany", plan, len(sizes), sizes, *sides, 1, np.int64([0]), CODE[working])
    status("cufftDestroy", plan)
    return result


def typed_plans():
    names = "f16", "c16", "bf16", "cb16", "f32", "c32", "f64", "c64", "i8"
    for source in names:
        for target in names:
            line(
                f"cufftXtMakePlanMany.{source}_to_{target}",
                *(f"{working}:{typed_plan(source, target, working)}" for working in names),
            )
    for kind in (("c16", "c16", "c16"), ("f16", "c16", "c16"), ("c16", "f16", "c16"), ("cb16", "cb16", "cb16")):
        shapes = (1,), (2,), (3,), (12,), (8, 8), (6, 8), (8, 6), (1, 8), (4, 4, 4)
        line(
            f"cufftXtMakePlanMany.{kind[0]}_to_{kind[1]}.sizes",
            *(f"{'x'.join(map(str, shape))}:{typed_plan(*kind, shape)}" for shape in shapes),
        )
        line(f"cufftXtMakePlanMany.{kind[0]}_to_{kind[1]}.stride", typed_plan(*kind, stride=2))


def executions():
    def execute(kind, function, source=A, target=B, direction=-1):
        plan = answer("cufftPlan1d", 16, K[f"CUFFT_{kind}"], 1)
        with discarded() as stream:
            call("cufftSetStream", plan, stream)
            has_direction = function[-3:] in ("C2C", "Z2Z", "xec")
            return status(f"cufft{function}", plan, source, target, *[direction] * has_direction)

    kinds = "C2C", "R2C", "C2R", "Z2Z", "D2Z", "Z2D"
    for kind in kinds:
        line(f"{kind}.executed_as", *(f"{other}:{execute(kind, f'Exec{other}')}" for other in kinds))
        for function in (f"Exec{kind}", "XtExec"):
            line(
                f"{kind}.{function}.direction", *(f"{v}:{execute(kind, function, direction=v)}" for v in (-2, 0, 1, 2))
            )
            line(
                f"{kind}.{function}.input_offset",
                *(f"{v}:{execute(kind, function, source=A + v)}" for v in (2, 4, 8, 16)),
            )
            line(
                f"{kind}.{function}.output_offset",
                *(f"{v}:{execute(kind, function, target=B + v)}" for v in (2, 4, 8, 16)),
            )
            line(f"{kind}.{function}.null", execute(kind, function, source=0), execute(kind, function, target=0))


def plan_handles():
    size, c2c = np.int64([0]), K["CUFFT_C2C"]
    uses = {
        "SetStream": (0,),
        "SetAutoAllocation": (0,),
        "SetWorkArea": (WORKSPACE,),
        "GetSize": (size,),
        "ExecC2C": (A, B, -1),
        "MakePlan1d": (8, c2c, 1, size),
        "Destroy": (),
    }

    def destroyed():
        plan = answer("cufftPlan1d", 8, c2c, 1)
        call("cufftDestroy", plan)
        return plan

    for state, make in {
        "created": lambda: answer("cufftCreate"),
        "made": lambda: answer("cufftPlan1d", 8, c2c, 1),
        "destroyed": destroyed,
        "zero": lambda: 0,
        "negative": lambda: -1,
    }.items():
        line(f"plan_{state}", *(f"{name}:{status(f'cufft{name}', make(), *rest)}" for name, rest in uses.items()))
    made = answer("cufftPlan1d", 8, c2c, 1)
    line("null_work_area", status("cufftSetWorkArea", made, 0))
    line(
        "null_work_size",
        status("cufftMakePlan1d", answer("cufftCreate"), 8, c2c, 1, 0),
        status("cufftGetSize", made, 0),
    )
    line("null_plan", status("cufftCreate", 0), status("cufftPlan1d", 0, 8, c2c, 1), status("cufftGetVersion", 0))


def captures():
    def captured(mode, action):
        call("cudaStreamBeginCapture", stream, mode)
        result = action()
        ended = status("cudaStreamEndCapture", stream, np.int64([0]))
        status("cudaGetLastError")
        return f"{mode}:{result},{ended}"

    def on_stream():
        blas = answer("cublasCreate")
        call("cublasSetStream", blas, stream)
        return blas

    stream, handle, c2c = new_stream(), np.int64([0]), K["CUFFT_C2C"]
    for name, (prepare, *arguments) in {
        "cublasCreate": (lambda: handle,),
        "cublasLtCreate": (lambda: handle,),
        "cufftCreate": (lambda: handle,),
        "cufftPlan1d": (lambda: handle, 16, c2c, 1),
        "cufftMakePlan1d": (lambda: answer("cufftCreate"), 1000, c2c, 1, handle),
        "cufftDestroy": (lambda: answer("cufftPlan1d", 1 << 18, c2c, 1),),
        "cublasLtDestroy": (lambda: answer("cublasLtCreate"),),
        "cublasSdot": (on_stream, 8, X, 1, Y, 1, scalar(0)),
        "cublasSnrm2": (on_stream, 8, X, 1, scalar(0)),
        "cublasIsamax": (on_stream, 8, X, 1, scalar(0)),
        "cublasSscal": (on_stream, 8, ONE, X, 1),
        "cublasDestroy": (on_stream,),
    }.items():
        results = []
        for mode in (0, 1, 2):
            first = prepare()
            results.append(captured(mode, lambda: status(name, first, *arguments)))  # noqa: B023
        line(f"{name}.during_capture", *results)


main(
    functions,
    reductions,
    mixed_types,
    integer_layouts,
    settings,
    copies,
    plans,
    typed_plans,
    executions,
    plan_handles,
    captures,
)
