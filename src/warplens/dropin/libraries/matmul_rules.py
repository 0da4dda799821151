"""The products that cuBLASLt accepts. The heuristic and `cublasLtMatmul` both check their descriptors here.

The rules and their statuses are an H100's, as `tests/recorded/conformance/library_matmul.py` finds them. Those for
other architectures come from NVIDIA's documentation.
"""

from collections.abc import Mapping
from typing import NamedTuple

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.libraries.datatypes import (
    BF16,
    C32,
    C64,
    DTYPES,
    E4M3,
    F16,
    F32,
    FP8,
    I8,
    I32,
    PRODUCT_TYPES,
    UNMODELLED_FACTORS,
    ProductTypes,
    compute_type_name,
    type_name,
)
from warplens.dropin.libraries.descriptors import MatmulDescriptor, MatrixLayout
from warplens.dropin.libraries.rounding import ProductShape
from warplens.dropin.libraries.statuses import require_supported, require_valid
from warplens.dropin.status import unsupported
from warplens.program.arch import Arch

_FP8_SINCE = 89
_FP8_IN_ANY_LAYOUT = range(100, 120)
"""The architectures whose fp8 kernels take factors that are not contiguous along k."""
_SCALAR, _OUTER_VECTOR = C.CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F, C.CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F

_PLAIN = frozenset({"DEFAULT"})
_WITHOUT_SIDE_ARRAYS = _PLAIN | {"RELU", "GELU"}
_FORWARD = _WITHOUT_SIDE_ARRAYS | {
    "BIAS",
    *(f"{function}_{extra}" for function in ("RELU", "GELU") for extra in ("BIAS", "AUX", "AUX_BIAS")),
}
_BOTH_PASSES = _FORWARD | {"DRELU", "DRELU_BGRAD", "DGELU", "DGELU_BGRAD"}
_ALL = _BOTH_PASSES | {"BGRADA", "BGRADB"}


class _KernelFamily(NamedTuple):
    """What the kernels for some types can do.

    `alignment` is in bytes. It holds for the addresses and strides of the matrices in `aligned`. With `needs_tn`,
    both factors must be contiguous along k, and the alignment holds for the lengths k and m and for the bias too.
    """

    name: str
    epilogues: frozenset[str]
    alignment: int = 1
    aligned: str = ""
    needs_tn: bool = False


def _family(types: ProductTypes) -> _KernelFamily:
    if types.a in FP8:
        to_single = _BOTH_PASSES - {"DRELU_BGRAD", "DGELU_BGRAD", "GELU_AUX_BIAS"}
        epilogues = _FORWARD if types.d in FP8 else to_single if types.d == F32 else _BOTH_PASSES
        return _KernelFamily("fp8", epilogues, 16, "ABCD", needs_tn=True)
    if types.a == I8:
        return {
            I8: _KernelFamily("int8", _BOTH_PASSES, 4, "ABCD", needs_tn=True),
            I32: _KernelFamily("int8", _PLAIN, 4, "AB"),
            F32: _KernelFamily("int8", _BOTH_PASSES),
        }[types.d]
    return _KernelFamily("complex", _PLAIN) if types.a in (C32, C64) else _KernelFamily("real", _ALL)


class MatmulProblem:
    """The descriptors of one product. The constructor raises a `Failure` unless cuBLASLt has a kernel for them."""

    def __init__(self, arch: Arch, descriptor: MatmulDescriptor, layouts: Mapping[str, MatrixLayout]) -> None:
        self.descriptor = descriptor
        self.layouts = layouts
        a, b, c, d = (layouts[matrix]["TYPE"] for matrix in "ABCD")
        self.types = ProductTypes(a, b, c, d, descriptor["SCALE_TYPE"])
        self._check_types(arch)
        for each in (descriptor, *layouts.values()):
            each.check_values()
        self._family = _family(self.types)
        self._epilogue_name = abi.names("CUBLASLT_EPILOGUE_")[descriptor["EPILOGUE"]].removeprefix("CUBLASLT_EPILOGUE_")
        self.epilogue = set(self._epilogue_name.split("_"))
        """The words of the epilogue's name."""
        self.has_bias = bool(self.epilogue & {"BIAS", "BGRAD", "BGRADA", "BGRADB"})
        """Whether the bias vector is read, or its gradient written."""
        self.has_auxiliary = bool(self.epilogue & {"AUX", "DGELU", "DRELU"})
        self.shape = self._checked_shape()
        self._check_scales()
        self._check_side_arrays()
        self._check_kernel(arch)

    def is_transposed(self, matrix: str) -> bool:
        return matrix in "AB" and self.descriptor[f"TRANS{matrix}"] in (C.CUBLAS_OP_T, C.CUBLAS_OP_C)

    def is_row_major(self, matrix: str) -> bool:
        return self.layouts[matrix]["ORDER"] == C.CUBLASLT_ORDER_ROW

    @property
    def bias_type(self) -> int:
        if self.types.a in FP8:
            return BF16 if self.types.c == F32 else self.types.c
        return F32 if self.types.d == I8 else self.types.d

    @property
    def auxiliary_type(self) -> int:
        given = self.descriptor["EPILOGUE_AUX_DATA_TYPE"]
        return self.types.c if given == -1 else given

    def check_promised_alignments(self, promised: Mapping[str, int]) -> None:
        """The heuristic knows of each matrix only a number that its address is a multiple of."""
        for matrix, alignment in promised.items():
            needed = self._family.alignment if self._family.needs_tn else self._element_size(matrix)
            require_supported(not alignment % needed, f"{matrix} must be aligned to {needed} bytes")

    def check_addresses(self, addresses: Mapping[str, int]) -> None:
        """`addresses` has the matrices that the product will use."""
        for matrix, address in addresses.items():
            require_valid(address, f"{matrix} is null")
            if matrix in self._family.aligned and not self.layouts[matrix]["BATCH_MODE"]:
                self._require_aligned(f"the address of {matrix}", address)
        if (self.types.a, self.descriptor["COMPUTE_TYPE"]) == (F32, C.CUBLAS_COMPUTE_32F):
            require_valid(self.layouts["C"]["LD"], "in full single precision, C can't be broadcast")
        for matrix in "AB":
            self._require_aligned(f"the address of {matrix}'s scale", self.descriptor[f"{matrix}_SCALE_POINTER"])
        has_bias_pointer = bool(self.descriptor["BIAS_POINTER"])
        require_valid(has_bias_pointer == self.has_bias, "a bias pointer and an epilogue that uses it go together")
        require_auxiliary = require_supported if "AUX" in self.epilogue else require_valid
        has_pointer = self.descriptor["EPILOGUE_AUX_POINTER"] or not self.has_auxiliary
        require_auxiliary(has_pointer, "the epilogue needs an auxiliary pointer")

    def _element_size(self, matrix: str) -> int:
        return DTYPES[self.layouts[matrix]["TYPE"]].itemsize

    def _require_aligned(self, what: str, size: int) -> None:
        name, _, alignment, *_ = self._family
        require_supported(not size % alignment, f"in an {name} product {what} must be a multiple of {alignment} bytes")

    def _check_types(self, arch: Arch) -> None:
        """cuBLASLt finds its kernels by the types of A and D. Other types that don't fit those are invalid values."""
        types, known = self.types, PRODUCT_TYPES.get(self.descriptor["COMPUTE_TYPE"], [])
        if types.a in UNMODELLED_FACTORS:
            raise unsupported(f"a product of {type_name(types.a)}")
        rule = f"cuBLASLt has no product of {types}, for {compute_type_name(self.descriptor['COMPUTE_TYPE'])}"
        if types.a in FP8:
            require_supported(arch.number >= _FP8_SINCE, f"fp8 products need sm_{_FP8_SINCE} or later")
            require_supported(any(each[:4] == types[:4] for each in known), rule)
        else:
            require_supported(any((each.a, each.d) == (types.a, types.d) for each in known), rule)
        require_valid(types in known, rule)

    def _dimensions(self, matrix: str) -> tuple[int, int]:
        """Check a layout, and return the rows and the columns that the matrix has in the product."""
        layout = self.layouts[matrix]
        require_supported(layout["ORDER"] in abi.names("CUBLASLT_ORDER_"), f"the order of {matrix} is unknown")
        if layout["ORDER"] not in (C.CUBLASLT_ORDER_COL, C.CUBLASLT_ORDER_ROW):
            raise unsupported("a matrix in tiles")
        rows, columns = layout["ROWS"], layout["COLS"]
        least = max(columns if self.is_row_major(matrix) else rows, matrix == "D")
        is_broadcast = matrix == "C" and layout["LD"] == 0
        require_valid(min(rows, columns) >= 0, f"{matrix} has a negative size")
        require_valid(layout["LD"] >= least or is_broadcast, f"the leading dimension of {matrix} is too small")
        return (columns, rows) if self.is_transposed(matrix) else (rows, columns)

    def _checked_shape(self) -> ProductShape:
        require_valid(self.layouts["C"]["ORDER"] == self.layouts["D"]["ORDER"], "C and D differ in their order")
        a, b, c, (m, n) = map(self._dimensions, "ABCD")
        k = a[1]
        require_valid((a, b, c) == ((m, k), (k, n), (m, n)), "the shapes of the matrices don't fit each other")
        for name in ("BATCH_COUNT", "BATCH_MODE"):
            require_valid(len({each[name] for each in self.layouts.values()}) == 1, f"the layouts differ in {name}")
        return ProductShape(self.layouts["D"]["BATCH_COUNT"], m, n, k)

    def _check_scales(self) -> None:
        """Only fp8 products are scaled, and of their results only those in fp8."""
        types, descriptor = self.types, self.descriptor
        has_fp8_auxiliary = self.has_auxiliary and self.auxiliary_type in FP8
        allowed = {
            **dict.fromkeys(["A_SCALE", "B_SCALE", "C_SCALE"], types.a in FP8),
            **dict.fromkeys(["D_SCALE", "AMAX_D"], types.d in FP8),
            **dict.fromkeys(["EPILOGUE_AUX_SCALE", "EPILOGUE_AUX_AMAX"], has_fp8_auxiliary),
        }
        modes = {matrix: descriptor[f"{matrix}_SCALE_MODE"] for matrix in ("A", "B", "C", "D", "EPILOGUE_AUX", "D_OUT")}
        require_valid(types.a in FP8 or not any(modes.values()), "only fp8 products have scale modes")
        require_valid(types.a in FP8 or not descriptor["FAST_ACCUM"], "only fp8 products have fast accumulation")
        if any(mode not in (_SCALAR, _OUTER_VECTOR) for mode in modes.values()):
            raise unsupported("scaling by blocks")
        for name, is_allowed in (allowed | {"D_OUT_SCALE": False}).items():
            require_valid(is_allowed or not descriptor[f"{name}_POINTER"], f"a product of {types} has no {name}")
        require_valid(modes["A"] == modes["B"], "A and B differ in their scale modes")
        require_valid(not modes["A"] or types.d not in FP8, "a result in fp8 can't be scaled by vectors")
        require_valid(not (modes["C"] or modes["D"] or modes["D_OUT"]), "only A and B can be scaled by vectors")
        require_supported(not modes["EPILOGUE_AUX"], "the auxiliary matrix can't be scaled by vectors")

    def _check_side_arrays(self) -> None:
        """Check the bias and the auxiliary matrix."""
        types, descriptor = self.types, self.descriptor
        for matrix, must_be_transposed in (("A", False), ("B", True)):
            if f"BGRAD{matrix}" in self.epilogue:
                fits = self.is_transposed(matrix) == must_be_transposed and not self.is_row_major(matrix)
                require_supported(
                    fits, f"BGRAD{matrix} needs {matrix} {'' if must_be_transposed else 'not '}transposed"
                )
        has_bias_type = descriptor["BIAS_DATA_TYPE"] in (-1, self.bias_type)
        rule = f"the bias of a product of {types} must be {type_name(self.bias_type)}"
        if types.a in FP8:
            require_supported(has_bias_type or not self.has_bias, rule)
        else:
            require_valid(has_bias_type, rule)
        if self.has_bias:
            require_valid(not descriptor["BIAS_POINTER"] % self._element_size("C"), "the bias is misaligned")
        if self.has_auxiliary:
            allowed = (F16, E4M3) if types[:4] == (E4M3, E4M3, F16, E4M3) else (types.c,)
            require_valid(self.auxiliary_type in allowed, f"the auxiliary type must be {type_name(types.c)}")
        if self.has_auxiliary and descriptor["EPILOGUE_AUX_POINTER"]:
            leading, is_mask = descriptor["EPILOGUE_AUX_LD"], self.epilogue & {"RELU", "DRELU"}
            require_valid(leading >= self.shape.m, "the auxiliary leading dimension is too small")
            require_valid(not is_mask or not leading % 128, "a ReLU mask's leading dimension must be a multiple of 128")

    def _check_kernel(self, arch: Arch) -> None:
        """Valid descriptors may still ask for more than the kernels of their family can do."""
        family, descriptor = self._family, self.descriptor
        require_supported(descriptor["TRANSC"] == C.CUBLAS_OP_N, "C can't be transposed")
        require_supported(descriptor["FILL_MODE"] == C.CUBLAS_FILL_MODE_FULL, "the fill mode must be FULL")
        if C.CUBLAS_OP_CONJG in (descriptor["TRANSA"], descriptor["TRANSB"]) and family.name == "complex":
            raise unsupported("CUBLAS_OP_CONJG")
        pointer_modes = [C.CUBLASLT_POINTER_MODE_HOST, C.CUBLASLT_POINTER_MODE_DEVICE]
        pointer_modes += [C.CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST] * (self.types.d == I8)
        require_supported(descriptor["POINTER_MODE"] in pointer_modes, "this product can't have a vector for alpha")
        epilogues = family.epilogues & _WITHOUT_SIDE_ARRAYS if self.is_row_major("D") else family.epilogues
        rule = f"a product of {self.types} has no epilogue {self._epilogue_name} in this order"
        require_supported(self._epilogue_name in epilogues, rule)
        require_supported(self.shape.k or self.types.a != C32, "k is zero")
        is_single_row = self.shape.m == self.layouts["D"]["LD"] == 1
        for matrix in "AB" if is_single_row and family.aligned else family.aligned:
            layout, size = self.layouts[matrix], self._element_size(matrix)
            self._require_aligned(f"the leading dimension of {matrix}", layout["LD"] * size)
            if self.shape.batch > 1 and not layout["BATCH_MODE"]:
                self._require_aligned(f"the batch stride of {matrix}", layout["STRIDED_BATCH_OFFSET"] * size)
        if family.needs_tn:
            self._check_tn_kernel(arch, is_single_row)

    def _check_tn_kernel(self, arch: Arch, is_single_row: bool) -> None:
        _, m, n, k = self.shape
        is_tn = self.is_transposed("A") != self.is_row_major("A") and self.is_transposed("B") == self.is_row_major("B")
        is_free = self.types.a in FP8 and arch.number in _FP8_IN_ANY_LAYOUT
        rule = f"on {arch} this {self._family.name} product needs A transposed and B not, in column-major order"
        require_supported(is_tn or is_free, rule)
        require_supported(m and n and k, "a dimension is zero")
        if is_tn:
            self._require_aligned("k", k)
        if not is_single_row:
            self._require_aligned(
                "D's contiguous dimension", (n if self.is_row_major("D") else m) * self._element_size("D")
            )
        if self.has_bias:
            self._require_aligned("the address of the bias", self.descriptor["BIAS_POINTER"])
