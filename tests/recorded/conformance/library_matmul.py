"""cuBLASLt's rules. Each line changes one thing in a valid product, and gives the status for each value of it."""

import itertools

import numpy as np
from library_probe import CODE, TYPES, WORKSPACE, D, K, Matmul, N, T, X, Y, answer, line, main, status

KINDS = {
    "float": "f32 f32 f32 f32 32F f32",
    "tf32": "f32 f32 f32 f32 32F_FAST_TF32 f32",
    "half": "f16 f16 f16 f16 32F f32",
    "half_sums": "f16 f16 f16 f16 16F f16",
    "bfloat": "bf16 bf16 bf16 bf16 32F f32",
    "half_to_float": "f16 f16 f32 f32 32F f32",
    "bfloat_to_float": "bf16 bf16 f32 f32 32F f32",
    "double": "f64 f64 f64 f64 64F f64",
    "complex": "c32 c32 c32 c32 32F c32",
    "double_complex": "c64 c64 c64 c64 64F c64",
    "int8_to_int32": "i8 i8 i32 i32 32I i32",
    "int8": "i8 i8 i8 i8 32I f32",
    "int8_to_float": "i8 i8 f32 f32 32F f32",
    "fp8_to_bfloat": "e4 e4 bf16 bf16 32F f32",
    "fp8_to_half": "e4 e5 f16 f16 32F f32",
    "fp8_to_float": "e5 e4 f32 f32 32F f32",
    "fp8": "e4 e4 bf16 e4 32F f32",
    "fp8_half_c": "e4 e4 f16 e4 32F f32",
    "fp8_e5": "e5 e4 f16 e5 32F f32",
}
COMPUTE_TYPES = [name.removeprefix("CUBLAS_COMPUTE_") for name in K if name.startswith("CUBLAS_COMPUTE_")]
EPILOGUES = [name.removeprefix("CUBLASLT_EPILOGUE_") for name in K if name.startswith("CUBLASLT_EPILOGUE_")]
OPERATIONS = {a + b: ("NTC".index(a), "NTC".index(b)) for a in "NTC" for b in "NTC"}
SIZES = 0, 1, 2, 3, 4, 8, 12, 16, 24


def sweep(title, values, make, kinds=KINDS):
    for name in kinds:
        line(f"{name}.{title}", *(f"{value}:{make(KINDS[name], value).outcome()}" for value in values))


def attributes():
    creators = {
        "MatrixLayout": (lambda: answer("cublasLtMatrixLayoutCreate", CODE["f32"], 4, 5, 6), 11),
        "MatmulDesc": (lambda: answer("cublasLtMatmulDescCreate", K["CUBLAS_COMPUTE_32F"], CODE["f32"]), 41),
        "MatmulPreference": (lambda: answer("cublasLtMatmulPreferenceCreate"), 15),
    }
    for kind, (create, count) in creators.items():
        getter, setter = f"cublasLt{kind}GetAttribute", f"cublasLt{kind}SetAttribute"
        for number in range(count):
            size, default = np.int64([0]), np.int64([0, 0])
            if refused := status(getter, create(), number, 0, 0, size):
                line(f"{kind}.{number}", refused, *(status(setter, create(), number, default, n) for n in (4, 8)))
                continue
            size = int(size[0])
            status(getter, create(), number, default, size, 0)
            sizes = [f"{n}:{status(setter, create(), number, default, n)}" for n in (0, 1, 2, 4, 8, 16)]
            reads = [f"{n}:{status(getter, create(), number, np.int64([0, 0]), n, 0)}" for n in (0, 1, 2, 4, 8, 16)]
            line(f"{kind}.{number}", "size", size, "default", default[0], "set", *sizes, "get", *reads)
            if size < 8 or kind == "MatrixLayout":
                values = -2, -1, 0, 1, 2, 3, 4, 5, 6, 7, 99, 1000
                line(
                    f"{kind}.{number}.values",
                    *(f"{v}:{status(setter, create(), number, np.int64([v]), size)}" for v in values),
                )
        line(f"{kind}.null_value", status(setter, create(), 0, 0, 4), status(getter, create(), 0, 0, 4, 0))


def creation():
    handle = np.int64([0])
    line("layout.type", *(f"{v}:{status('cublasLtMatrixLayoutCreate', handle, v, 4, 4, 4)}" for v in (-1, 0, 12, 99)))
    line(
        "layout.rows", *(f"{v}:{status('cublasLtMatrixLayoutCreate', handle, 0, v, 4, 4)}" for v in (-1, 0, 5, 1 << 32))
    )
    line("layout.ld", *(f"{v}:{status('cublasLtMatrixLayoutCreate', handle, 0, 4, 4, v)}" for v in (-1, 0, 3, 1 << 32)))
    line(
        "operation.compute",
        *(f"{v}:{status('cublasLtMatmulDescCreate', handle, v, 0)}" for v in (-1, 0, 2, 66, 68, 99)),
    )
    line("operation.scale", *(f"{v}:{status('cublasLtMatmulDescCreate', handle, 68, v)}" for v in (-1, 0, 12, 99)))
    line("heuristic.wanted", *(f"{v}:{Matmul(KINDS['float']).heuristic(v)[0]}" for v in (-1, 0, 1, 5)))


def types():
    for position, title in enumerate(["a_type", "b_type", "c_type", "d_type", "compute_type", "scale_type"]):

        def changed(kind, value, position=position):
            words = kind.split()
            words[position] = value
            return Matmul(" ".join(words))

        sweep(title, COMPUTE_TYPES if title == "compute_type" else TYPES, changed)


def layouts():
    sweep("operations", OPERATIONS, lambda kind, name: Matmul(kind, operations=OPERATIONS[name]))
    orders = ["".join(each) for each in itertools.product("cr", repeat=4)]
    for name in ("TN", "NN", "NT", "TT"):

        def ordered(kind, letters, name=name):
            return Matmul(kind, operations=OPERATIONS[name], orders=["cr".index(letter) for letter in letters])

        sweep(f"orders_{name}", orders, ordered)


def sizes():
    for axis in "mnk":
        sweep(axis, SIZES, lambda kind, size, axis=axis: Matmul(kind, **{axis: size}))
        sweep(
            f"{axis}_in_ld_32", SIZES, lambda kind, size, axis=axis: Matmul(kind, **{axis: size}).lay("ABCD", "LD", 32)
        )
    for matrices in ("A", "B", "C", "D", "CD"):
        leading = 0, 31, 33, 34, 36, 40, 48
        sweep(f"ld_{matrices}", leading, lambda kind, ld, matrices=matrices: Matmul(kind).lay(matrices, "LD", ld))


def alignments():
    steps = 1, 2, 4, 8, 16
    for matrix in "ABCD":

        def promised(kind, size, matrix=matrix):
            product = Matmul(kind).prefer(f"MIN_ALIGNMENT_{matrix}_BYTES", size)
            return product.at(**{matrix: product.addresses[matrix] + size})

        sweep(f"alignment_{matrix}", steps, promised)
        sweep(
            f"batch_stride_{matrix}",
            (0, 4097, 4098, 4100, 4104, 4112),
            lambda kind, stride, matrix=matrix: Matmul(kind).batched(2).lay(matrix, "STRIDED_BATCH_OFFSET", stride),
        )
    sweep("bias_offset", steps, lambda kind, offset: Matmul(kind).epilogue("BIAS").set("BIAS_POINTER", X + offset))


def epilogues():
    sweep("epilogue", EPILOGUES, lambda kind, name: Matmul(kind).epilogue(name))
    sweep("epilogue_NT", EPILOGUES, lambda kind, name: Matmul(kind, operations=(N, T)).epilogue(name))
    few = "float", "half", "bfloat", "double", "fp8_to_bfloat"
    sweep("epilogue_NN", EPILOGUES, lambda kind, name: Matmul(kind, operations=(N, N)).epilogue(name), few)
    sweep("epilogue_TT", EPILOGUES, lambda kind, name: Matmul(kind, operations=(T, T)).epilogue(name), few)
    sweep("epilogue_by_rows", EPILOGUES, lambda kind, name: Matmul(kind, orders=(1, 1, 1, 1)).epilogue(name), few)
    sweep(
        "epilogue_factors_by_rows", EPILOGUES, lambda kind, name: Matmul(kind, orders=(1, 1, 0, 0)).epilogue(name), few
    )
    sweep("epilogue_odd_sizes", EPILOGUES, lambda kind, name: Matmul(kind, 7, 5, 3).epilogue(name), few)
    sweep("epilogue_batched", EPILOGUES, lambda kind, name: Matmul(kind).batched(2).epilogue(name), few)
    sweep(
        "epilogue_alone",
        EPILOGUES,
        lambda kind, name: Matmul(kind).set("EPILOGUE", K[f"CUBLASLT_EPILOGUE_{name}"]),
        few,
    )
    for name in ("GELU_AUX", "DGELU", "RELU_AUX", "DRELU"):
        sweep(
            f"aux_ld_{name}",
            (0, 16, 32, 33, 36, 40, 64, 128),
            lambda kind, ld, name=name: Matmul(kind).epilogue(name, ld),
            few,
        )


def side_types():
    for name in ("DEFAULT", "BIAS", "BGRADA"):
        sweep(
            f"bias_type_{name}",
            TYPES,
            lambda kind, type, name=name: Matmul(kind).epilogue(name).set("BIAS_DATA_TYPE", CODE[type]),
        )
    sweep(
        "aux_type",
        TYPES,
        lambda kind, type: Matmul(kind).epilogue("GELU_AUX").set("EPILOGUE_AUX_DATA_TYPE", CODE[type]),
    )


def scales():
    pointers = (
        "A_SCALE",
        "B_SCALE",
        "C_SCALE",
        "D_SCALE",
        "AMAX_D",
        "EPILOGUE_AUX_SCALE",
        "EPILOGUE_AUX_AMAX",
        "D_OUT_SCALE",
    )
    sweep("pointers", pointers, lambda kind, name: Matmul(kind).set(f"{name}_POINTER", Y))
    modes = "00", "03", "30", "33"

    def scaled(kind, pair):
        product = Matmul(kind, 128, 128, 128).set("A_SCALE_POINTER", X).set("B_SCALE_POINTER", Y)
        return product.set("A_SCALE_MODE", int(pair[0])).set("B_SCALE_MODE", int(pair[1]))

    sweep("scale_modes", modes, scaled, ["half", "fp8_to_bfloat", "fp8_to_half", "fp8_to_float", "fp8"])
    for matrix in ("A", "C", "D", "EPILOGUE_AUX", "D_OUT"):
        sweep(
            f"scale_mode_{matrix}_alone",
            (3, 6),
            lambda kind, mode, matrix=matrix: Matmul(kind).set(f"{matrix}_SCALE_MODE", mode),
            ["half", "fp8_to_bfloat", "fp8"],
        )
    for name in ("EPILOGUE_AUX_SCALE", "EPILOGUE_AUX_AMAX"):
        sweep(
            name.lower(),
            ("f16", "e4"),
            lambda kind, type, name=name: (
                Matmul(kind).epilogue("GELU_AUX").set("EPILOGUE_AUX_DATA_TYPE", CODE[type]).set(f"{name}_POINTER", X)
            ),
            ["half", "fp8_half_c"],
        )
    sweep("fast_accumulation", (1, 2), lambda kind, flag: Matmul(kind).set("FAST_ACCUM", flag, np.int8))


def options():
    def with_pointer_mode(kind, mode):
        product = Matmul(kind).set("POINTER_MODE", mode)
        return product.at(
            alpha=X if mode in (1, 2, 3, 4) else product.addresses["alpha"],
            beta=Y if mode in (1, 2) else product.addresses["beta"],
        )

    few = "float", "half", "fp8_to_bfloat"
    sweep("pointer_mode", range(6), with_pointer_mode)
    for name in ("TRANSA", "TRANSB", "TRANSC", "FILL_MODE", "EPILOGUE", "SM_COUNT_TARGET"):
        sweep(name.lower(), (-1, 0, 1, 2, 3, 99), lambda kind, value, name=name: Matmul(kind).set(name, value), few)
    sweep("batch", (-1, 0, 2, 65536), lambda kind, count: Matmul(kind).batched(count), few)
    for count in (1, 3):
        sweep(
            f"batch_of_{count}_among_2",
            ("A", "B", "C", "D", "AB", "CD"),
            lambda kind, matrices, count=count: Matmul(kind).batched(2).lay(matrices, "BATCH_COUNT", count),
            few,
        )
    sweep(
        "pointer_arrays",
        ("A", "AB", "CD", "ABCD"),
        lambda kind, matrices: Matmul(kind).batched(2).lay(matrices, "BATCH_MODE", 1),
    )
    for name in ("ROWS", "COLS"):
        sweep(f"fewer_{name.lower()}", "ABCD", lambda kind, matrix, name=name: Matmul(kind).lay(matrix, name, 16), few)
    for name in ("TYPE", "ORDER", "BATCH_MODE"):
        sweep(
            f"unknown_{name.lower()}",
            ("A", "D", "ABCD"),
            lambda kind, matrices, name=name: Matmul(kind).lay(matrices, name, 99),
            few,
        )
    sweep("in_place_ld", (32, 48), lambda kind, ld: Matmul(kind).at(C=D).lay("C", "LD", ld), few)
    sweep("search_mode", (0, 2, 99), lambda kind, mode: Matmul(kind).prefer("SEARCH_MODE", mode), few)
    sweep("reduction_mask", (0, 1, 7, 8), lambda kind, mask: Matmul(kind).prefer("REDUCTION_SCHEME_MASK", mask), few)
    sweep(
        "alignment_A_values",
        (0, 3, 48, 512),
        lambda kind, size: Matmul(kind).prefer("MIN_ALIGNMENT_A_BYTES", size),
        few,
    )
    sweep("no_workspace", (0,), lambda kind, size: Matmul(kind).prefer("MAX_WORKSPACE_BYTES", size, np.uint64))


def null_pointers():
    def with_workspace(kind, offset):
        product = Matmul(kind)
        product.workspace = (0 if offset == "null" else WORKSPACE + offset), 1 << 20
        return product

    def without_layout(kind, matrix):
        product = Matmul(kind)
        product.layouts[matrix] = 0
        return product

    few = "float", "half", "fp8_to_bfloat"
    sweep("workspace", ("null", 1, 16, 128, 256), with_workspace, few)
    sweep("null", "ABCD", lambda kind, name: Matmul(kind).at(**{name: 0}), few)
    sweep("null_with_beta", "C", lambda kind, _: Matmul(kind).at(C=0, beta=np.float32([1])), few)
    sweep("null_with_alpha_0", "AB", lambda kind, name: Matmul(kind).at(alpha=np.float32([0]), **{name: 0}), few)
    sweep("null_layout", "ABCD", without_layout, few)
    line(
        "destroy_null",
        *(status(f"cublasLt{kind}Destroy", 0) for kind in ("MatrixLayout", "MatmulDesc", "MatmulPreference", "")),
    )


main(attributes, creation, types, layouts, sizes, alignments, epilogues, side_types, scales, options, null_pointers)
