"""The libraries whose functions warplens serves: the driver, the runtime, and a stand-in for each of the others."""

import re
from collections.abc import Mapping
from typing import NamedTuple

DRIVER = "libcuda.so.1"
RUNTIME = "libcudart.so.13"
NVML = "libnvidia-ml.so.1"
LIBRARIES = "libwarplens.so.1"
"""This one file exports the functions of all stand-ins, and is loaded ahead of NVIDIA's libraries."""


class Library(NamedTuple):
    """Everything that the generator, the loader and the dispatch of calls need to know about one library."""

    name: str
    prefix: str
    """A regular expression that matches the start of each of its functions' names."""
    soname: str = LIBRARIES
    headers: tuple[str, ...] = ()
    """The headers that declare its functions. The generator takes numeric macros from `macro_headers`."""
    macro_headers: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    """The modules of `dropin.libraries` that define its functions. They are imported at its first call."""
    statuses: Mapping[str, str] = {}
    """Maps the driver's statuses to the library's, by their names in C. Any other failure is `failure_status`."""
    failure_status: str = ""
    structures: tuple[str, ...] = ()
    """The structures that it needs although no function's declaration names them."""
    unused_constants: str = "(?!)"
    """A regular expression for the constants that the generator leaves out, of headers that have thousands."""
    unserved_functions: str = "(?!)"
    """A regular expression for the functions that stay NVIDIA's own, because they work without a driver."""
    refusal: str = ""
    """The one message for all of its functions that are not supported, if they need not be named."""
    exporting_file: str = ""
    """NVIDIA's file, if its functions are not just those in `headers`. It is in `lib`, beside the headers' folder."""
    is_for_queries: bool = False
    """Whether it gives the GPU no work, so that a function which is not supported needs no message."""

    @property
    def is_stand_in(self) -> bool:
        return bool(self.modules)


ALL = (
    Library("the driver", "cu[A-Z]", DRIVER, macro_headers=("cuda.h",)),
    Library("the runtime", "(__)?cuda", RUNTIME, ("cuda_runtime_api.h",), ("driver_types.h",)),
    Library(
        "cuBLAS",
        "cublas",
        headers=("cublas_v2.h", "cublasLt.h", "cublasXt.h"),
        macro_headers=("cublas_api.h", "cublas_v2.h"),
        modules=("copies", "descriptors", "handles", "matmul", "products", "solvers", "vectors"),
        statuses={
            "CUDA_ERROR_INVALID_VALUE": "CUBLAS_STATUS_INVALID_VALUE",
            "CUDA_ERROR_INVALID_HANDLE": "CUBLAS_STATUS_NOT_INITIALIZED",
            "CUDA_ERROR_NOT_SUPPORTED": "CUBLAS_STATUS_NOT_SUPPORTED",
        },
        failure_status="CUBLAS_STATUS_EXECUTION_FAILED",
    ),
    Library(
        "cuFFT",
        "cufft",
        headers=("cufft.h", "cufftXt.h"),
        macro_headers=("cufft.h",),
        modules=("fft",),
        statuses={
            "CUDA_ERROR_INVALID_VALUE": "CUFFT_INVALID_VALUE",
            "CUDA_ERROR_INVALID_HANDLE": "CUFFT_INVALID_PLAN",
            "CUDA_ERROR_NOT_SUPPORTED": "CUFFT_NOT_SUPPORTED",
        },
        failure_status="CUFFT_EXEC_FAILED",
    ),
    Library(
        "cuSOLVER",
        "cusolver",
        headers=("cusolverDn.h", "cusolverSp.h"),
        macro_headers=("cusolver_common.h",),
        modules=("cusolver.factorizations", "cusolver.sparse", "cusolver.spectra"),
        statuses={
            "CUDA_ERROR_INVALID_VALUE": "CUSOLVER_STATUS_INVALID_VALUE",
            "CUDA_ERROR_INVALID_HANDLE": "CUSOLVER_STATUS_NOT_INITIALIZED",
            "CUDA_ERROR_NOT_SUPPORTED": "CUSOLVER_STATUS_NOT_SUPPORTED",
        },
        failure_status="CUSOLVER_STATUS_EXECUTION_FAILED",
    ),
    Library(
        "cuSPARSE",
        "cusparse",
        headers=("cusparse.h",),
        macro_headers=("cusparse.h",),
        modules=tuple(
            f"cusparse.{name}" for name in ("conversions", "products", "resizing", "triangles", "tridiagonal")
        ),
        statuses={
            "CUDA_ERROR_INVALID_VALUE": "CUSPARSE_STATUS_INVALID_VALUE",
            "CUDA_ERROR_INVALID_HANDLE": "CUSPARSE_STATUS_NOT_INITIALIZED",
            "CUDA_ERROR_NOT_SUPPORTED": "CUSPARSE_STATUS_NOT_SUPPORTED",
        },
        failure_status="CUSPARSE_STATUS_EXECUTION_FAILED",
    ),
    Library(
        "cuRAND",
        "curand",
        headers=("curand.h",),
        macro_headers=("curand.h",),
        modules=("curand.generators",),
        statuses={
            "CUDA_ERROR_INVALID_VALUE": "CURAND_STATUS_OUT_OF_RANGE",
            "CUDA_ERROR_INVALID_HANDLE": "CURAND_STATUS_NOT_INITIALIZED",
            "CUDA_ERROR_NOT_SUPPORTED": "CURAND_STATUS_TYPE_ERROR",
        },
        failure_status="CURAND_STATUS_LAUNCH_FAILURE",
    ),
    Library(
        "NCCL",
        "p?nccl",
        headers=("nccl.h", "nccl_device/host.h"),
        modules=("nccl.collectives", "nccl.management"),
        statuses={
            "CUDA_ERROR_INVALID_VALUE": "ncclInvalidArgument",
            "CUDA_ERROR_INVALID_HANDLE": "ncclInvalidArgument",
            "CUDA_ERROR_NOT_SUPPORTED": "ncclInvalidUsage",
            "CUDA_ERROR_OPERATING_SYSTEM": "ncclSystemError",
        },
        failure_status="ncclUnhandledCudaError",
        unused_constants="NCCL_|ncclGin|__NV_",
        exporting_file="libnccl.so.2",
    ),
    Library(
        "cuDNN",
        "cudnn",
        headers=("cudnn.h",),
        modules=("cudnn",),
        statuses={
            "CUDA_ERROR_INVALID_VALUE": "CUDNN_STATUS_BAD_PARAM",
            "CUDA_ERROR_INVALID_HANDLE": "CUDNN_STATUS_BAD_PARAM",
            "CUDA_ERROR_NOT_SUPPORTED": "CUDNN_STATUS_NOT_SUPPORTED",
        },
        failure_status="CUDNN_STATUS_EXECUTION_FAILED",
        unused_constants="CUDNN_(?!STATUS_)",
        unserved_functions=r"cudnn(Get(\w*Version|Property|\w*ErrorString)|\w+VersionCheck)",
        refusal="the program needs cuDNN's kernels, which can't run here, and warplens has no stand-in for them",
    ),
    Library(
        "NVML",
        "nvml",
        NVML,
        headers=("nvml.h",),
        macro_headers=("nvml.h",),
        modules=("nvml",),
        statuses={
            "CUDA_ERROR_INVALID_VALUE": "NVML_ERROR_INVALID_ARGUMENT",
            "CUDA_ERROR_INVALID_HANDLE": "NVML_ERROR_INVALID_ARGUMENT",
            "CUDA_ERROR_NOT_INITIALIZED": "NVML_ERROR_UNINITIALIZED",
            "CUDA_ERROR_NOT_FOUND": "NVML_ERROR_NOT_FOUND",
            "CUDA_ERROR_NOT_SUPPORTED": "NVML_ERROR_NOT_SUPPORTED",
        },
        failure_status="NVML_ERROR_UNKNOWN",
        unused_constants="NVML_(?!SUCCESS|ERROR_|API_|BRAND_|CLOCK_|COMPUTEMODE_|DEVICE_ARCH_|GPU_FABRIC_STATE_|P2P_)",
        is_for_queries=True,
    ),
    Library(
        "CUPTI",
        "cupti",
        headers=("cupti_activity.h", "cupti_version.h", "cupti_driver_cbid.h", "cupti_runtime_cbid.h"),
        macro_headers=("cupti_version.h",),
        modules=("cupti",),
        statuses={
            "CUDA_ERROR_INVALID_VALUE": "CUPTI_ERROR_INVALID_PARAMETER",
            "CUDA_ERROR_NOT_SUPPORTED": "CUPTI_ERROR_NOT_SUPPORTED",
        },
        failure_status="CUPTI_ERROR_UNKNOWN",
        structures=tuple(
            f"CUpti_Activity{kind}" for kind in ("Kernel10", "Memcpy6", "Memset4", "API", "ExternalCorrelation")
        ),
        unused_constants=r"(?i:CUPTI_)(?!SUCCESS|ERROR_|API_|ACTIVITY_(KIND|ATTR|MEMCPY_KIND|MEMORY_KIND)_|CB_DOMAIN_"
        r"|\w+_TRACE_CBID_(__)?cu(da)?(Launch|GraphLaunch|Memcpy|Memset))",
    ),
)
_PREFIXES = re.compile("|".join(f"(?P<_{number}>{library.prefix})" for number, library in enumerate(ALL)))


def library_of(symbol: str) -> Library:
    found = _PREFIXES.match(symbol)
    assert found and found.lastgroup, f"no library has {symbol}"
    return ALL[int(found.lastgroup[1:])]
