"""cuBLASLt's handle and its descriptors. A descriptor is a set of attributes, each of a fixed size."""

from typing import ClassVar, NamedTuple

from warplens.dropin import abi
from warplens.dropin.abi import C
from warplens.dropin.calls import ApiCall, Pointer, api
from warplens.dropin.libraries.handles import synchronize_for_destruction
from warplens.dropin.libraries.statuses import require_valid
from warplens.dropin.marshalling import read_number, write_number, write_optional
from warplens.dropin.model.devices import Context
from warplens.dropin.model.handles import HandleObject
from warplens.dropin.model.system import System
from warplens.dropin.status import Failure, Status, require, unsupported


class LtAttribute(NamedTuple):
    """`enumeration` is the prefix of the constants that the attribute can hold, if it holds constants.

    An attribute that is not `modelled` must keep its default, or the product is refused by name.
    """

    size: int
    default: int = 0
    enumeration: str = ""
    modelled: bool = True


_INT32, _INT64 = LtAttribute(4), LtAttribute(8)
_SCALE_MODE = LtAttribute(4, enumeration="CUBLASLT_MATMUL_MATRIX_SCALE_")


class LtDescriptor(HandleObject):
    """`attributes` has the names that follow `prefix` in cuBLASLt's header. Values are kept as signed numbers."""

    if_unknown = Status.INVALID_VALUE
    prefix: ClassVar[str]
    attributes: ClassVar[dict[str, LtAttribute]]

    def __init__(self, **given: int) -> None:
        super().__init__()
        self.values = {name: attribute.default for name, attribute in self.attributes.items()} | given

    def __getitem__(self, name: str) -> int:
        return self.values[name]

    @classmethod
    def name_of(cls, number: int) -> str:
        name = abi.names(cls.prefix).get(number, "").removeprefix(cls.prefix)
        if name not in cls.attributes:
            raise unsupported(cls.prefix + name) if name else Failure(Status.INVALID_VALUE)
        return name

    def check_values(self) -> None:
        """cuBLASLt stores any value, so the values are checked only when a descriptor is used."""
        for name, attribute in self.attributes.items():
            if (value := self[name]) != attribute.default:
                if attribute.enumeration:
                    known = abi.names(attribute.enumeration).get(value, "_END")
                    require_valid(not known.endswith("_END"), f"{self.prefix}{name} can't be {value}")
                if not attribute.modelled:
                    raise unsupported(self.prefix + name)


class MatrixLayout(LtDescriptor):
    prefix = "CUBLASLT_MATRIX_LAYOUT_"
    attributes: ClassVar = {
        "TYPE": _INT32,
        "ORDER": _INT32,
        "ROWS": _INT64,
        "COLS": _INT64,
        "LD": _INT64,
        "BATCH_COUNT": LtAttribute(4, 1),
        "STRIDED_BATCH_OFFSET": _INT64,
        "PLANE_OFFSET": LtAttribute(8, modelled=False),
        "BATCH_MODE": LtAttribute(4, enumeration="CUBLASLT_BATCH_MODE_"),
    }


class MatmulDescriptor(LtDescriptor):
    prefix = "CUBLASLT_MATMUL_DESC_"
    attributes: ClassVar = {
        "COMPUTE_TYPE": _INT32,
        "SCALE_TYPE": _INT32,
        "POINTER_MODE": LtAttribute(4, enumeration="CUBLASLT_POINTER_MODE_"),
        **dict.fromkeys(["TRANSA", "TRANSB", "TRANSC"], LtAttribute(4, enumeration="CUBLAS_OP_")),
        "FILL_MODE": LtAttribute(4, C.CUBLAS_FILL_MODE_FULL),
        "EPILOGUE": LtAttribute(4, C.CUBLASLT_EPILOGUE_DEFAULT, "CUBLASLT_EPILOGUE_"),
        "BIAS_POINTER": _INT64,
        "BIAS_BATCH_STRIDE": _INT64,
        "BIAS_DATA_TYPE": LtAttribute(4, -1),
        "EPILOGUE_AUX_POINTER": _INT64,
        "EPILOGUE_AUX_LD": _INT64,
        "EPILOGUE_AUX_BATCH_STRIDE": _INT64,
        "EPILOGUE_AUX_DATA_TYPE": LtAttribute(4, -1),
        "EPILOGUE_AUX_AMAX_POINTER": _INT64,
        "ALPHA_VECTOR_BATCH_STRIDE": _INT64,
        "SM_COUNT_TARGET": _INT32,  # It only guides the choice of a kernel.
        "AMAX_D_POINTER": _INT64,
        "FAST_ACCUM": LtAttribute(1),
        **{f"{matrix}_SCALE_POINTER": _INT64 for matrix in ("A", "B", "C", "D", "EPILOGUE_AUX", "D_OUT")},
        **{f"{matrix}_SCALE_MODE": _SCALE_MODE for matrix in ("A", "B", "C", "D", "EPILOGUE_AUX", "D_OUT")},
        "EMULATION_DESCRIPTOR": LtAttribute(8, modelled=False),
    }


class MatmulPreference(LtDescriptor):
    """The stand-in's one algorithm needs no workspace and no reduction, so any limit on those admits it."""

    prefix = "CUBLASLT_MATMUL_PREF_"
    attributes: ClassVar = {
        "SEARCH_MODE": _INT32,
        "MAX_WORKSPACE_BYTES": _INT64,
        "REDUCTION_SCHEME_MASK": LtAttribute(4, C.CUBLASLT_REDUCTION_SCHEME_MASK),
        **{f"MIN_ALIGNMENT_{matrix}_BYTES": LtAttribute(4, 256) for matrix in "ABCD"},
        "MAX_WAVES_COUNT": LtAttribute(4, modelled=False),
        "IMPL_MASK": LtAttribute(8, -1, modelled=False),
    }


class AlgorithmConfig(LtDescriptor):
    """The stand-in's one algorithm has the default of each attribute."""

    prefix = "CUBLASLT_ALGO_CONFIG_"
    attributes: ClassVar = {
        **dict.fromkeys(["ID", "TILE_ID", "REDUCTION_SCHEME", "CTA_SWIZZLING", "CUSTOM_OPTION", "STAGES_ID"], _INT32),
        "SPLITK_NUM": LtAttribute(4, 1),
        **dict.fromkeys(["INNER_SHAPE_ID", "CLUSTER_SHAPE_ID"], LtAttribute(2)),
    }


class AlgorithmCapabilities(LtDescriptor):
    """The stand-in's algorithm uses none of the GPU's kinds of instruction."""

    prefix = "CUBLASLT_ALGO_CAP_"
    attributes: ClassVar = {"NUMERICAL_IMPL_FLAGS": _INT64}


_CONFIG = AlgorithmConfig()
_OF_ALGORITHM: dict[str, LtDescriptor] = {
    "cublasLtMatmulAlgoConfigGetAttribute": _CONFIG,
    "cublasLtMatmulAlgoCapGetAttribute": AlgorithmCapabilities(),
}


class LtHandle(HandleObject):
    if_unknown = Status.INVALID_VALUE

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context


_DESCRIPTORS: dict[str, type[LtDescriptor]] = {
    "cublasLtMatrixLayout": MatrixLayout,
    "cublasLtMatmulDesc": MatmulDescriptor,
    "cublasLtMatmulPreference": MatmulPreference,
}


def _for_each_descriptor(verb: str) -> str:
    return " ".join(stem + verb for stem in _DESCRIPTORS)


def _descriptor(call: ApiCall, handle: int) -> LtDescriptor:
    """Find a descriptor of the kind that the function's name asks for. An algorithm is given by its address."""
    if call.name in _OF_ALGORITHM:
        require(handle)
        return _OF_ALGORITHM[call.name]
    return next(kind for stem, kind in _DESCRIPTORS.items() if call.name.startswith(stem)).of(handle)


@api("cublasLtCreate")
def create_handle(out: Pointer, *, context: Context) -> None:
    out[0] = LtHandle(context).handle


@api("cublasLtDestroy")
def destroy_handle(handle: LtHandle, *, system: System) -> None:
    synchronize_for_destruction(system, handle.context)
    handle.release()


@api("cublasLtMatmulPreferenceCreate")
def create_preference(out: Pointer) -> None:
    out[0] = MatmulPreference().handle


@api("cublasLtMatrixLayoutCreate")
def create_layout(out: Pointer, type: int, rows: int, columns: int, leading: int) -> None:
    out[0] = MatrixLayout(TYPE=type, ROWS=rows, COLS=columns, LD=leading).handle


@api("cublasLtMatmulDescCreate")
def create_matmul_descriptor(out: Pointer, compute_type: int, scale_type: int) -> None:
    out[0] = MatmulDescriptor(COMPUTE_TYPE=compute_type, SCALE_TYPE=scale_type).handle


@api(_for_each_descriptor("Destroy"))
def destroy_descriptor(handle: int, *, call: ApiCall) -> None:
    if handle:
        _descriptor(call, handle).release()


def _require_size(descriptor: LtDescriptor, name: str, size: int) -> None:
    expected = descriptor.attributes[name].size
    require_valid(size == expected, f"the size of {descriptor.prefix}{name} is {expected}, not {size}")


@api(_for_each_descriptor("SetAttribute"))
def set_attribute(handle: int, number: int, address: int, size: int, *, call: ApiCall) -> None:
    descriptor = _descriptor(call, handle)
    name = descriptor.name_of(number)
    _require_size(descriptor, name, size)
    sign = 1 << (8 * size - 1)
    descriptor.values[name] = (read_number(address, size) ^ sign) - sign


@api("cublasLtMatmulAlgoConfigSetAttribute")
def configure_algorithm(algorithm: int, number: int, address: int, size: int) -> None:
    """The one algorithm has one configuration, which a program may store and set again."""
    name = _CONFIG.name_of(number)
    require(algorithm)
    _require_size(_CONFIG, name, size)
    if read_number(address, size) != _CONFIG[name]:
        raise unsupported(f"changing {_CONFIG.prefix}{name}")


@api(" ".join([_for_each_descriptor("GetAttribute"), *_OF_ALGORITHM]))
def get_attribute(handle: int, number: int, address: int, size: int, written: Pointer, *, call: ApiCall) -> None:
    """A size of zero asks only how large the attribute is."""
    descriptor = _descriptor(call, handle)
    name = descriptor.name_of(number)
    require(size or written)
    if size:
        _require_size(descriptor, name, size)
        write_number(address, descriptor[name], size)
    write_optional(written, descriptor.attributes[name].size)
