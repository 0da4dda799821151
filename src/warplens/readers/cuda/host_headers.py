"""Stand-ins for the host's headers, which NVRTC lacks. Each declares only the part that device code can use."""

_INTEGER_NAMES = [f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)] + ["intptr_t", "uintptr_t"]
_MATH_MACROS = {"M_PI": "3.14159265358979323846", "M_PI_2": "1.57079632679489661923", "M_E": "2.7182818284590452354"}
_MATH_MACROS |= {"M_PI_4": "0.78539816339744830962", "M_1_PI": "0.31830988618379067154"}
_MATH_MACROS |= {"M_2_PI": "0.63661977236758134308", "M_2_SQRTPI": "1.12837916709551257390"}
_MATH_MACROS |= {"M_SQRT2": "1.41421356237309504880", "M_SQRT1_2": "0.70710678118654752440"}
_MATH_MACROS |= {"M_LN2": "0.69314718055994530942", "M_LN10": "2.30258509299404568402"}
_MATH_MACROS |= {"M_LOG2E": "1.4426950408889634074"}
_MATH_MACROS |= {"INFINITY": "__builtin_bit_cast(float, 0x7f800000)", "NAN": "__builtin_bit_cast(float, 0x7fc00000)"}
_MATH_MACROS |= {"HUGE_VALF": "INFINITY", "HUGE_VAL": "((double)INFINITY)"}
_FLOAT_MACROS = {"FLT_MAX": "0x1.fffffep127f", "FLT_MIN": "0x1p-126f", "FLT_EPSILON": "0x1p-23f"}
_FLOAT_MACROS |= {"DBL_MAX": "0x1.fffffffffffffp1023", "DBL_MIN": "0x1p-1022", "DBL_EPSILON": "0x1p-52"}
_MATH_NAMES = """abs acos asin atan atan2 cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs floor fma fmax fmin
fmod hypot isfinite isinf isnan log log10 log1p log2 pow rint round signbit sin sinh sqrt tan tanh trunc min max"""


def _macros(values: dict[str, str]) -> str:
    return "".join(f"#ifndef {name}\n#define {name} {value}\n#endif\n" for name, value in values.items())


def _in_std(names: list[str]) -> str:
    return "namespace std {" + "".join(f" using ::{name};" for name in names) + " }\n"


_SIZES = _in_std(["size_t", "ptrdiff_t"]) + _macros({"NULL": "0"})
_BODIES = {
    "stdint.h cstdint inttypes.h cinttypes": "#include <cuda/std/cstdint>\n" + _in_std(_INTEGER_NAMES) + _SIZES,
    "math.h cmath algorithm": _macros(_MATH_MACROS) + _in_std(_MATH_NAMES.split()),
    "float.h cfloat": "#include <cuda/std/cfloat>\n" + _macros(_FLOAT_MACROS),
    "limits.h climits": "#include <cuda/std/climits>\n",
    "stdio.h cstdio": _SIZES + _in_std(["printf"]),
    "stddef.h cstddef string.h cstring": _SIZES,
    "stdlib.h cstdlib sys/types.h iostream vector string": "#include <stdint.h>\ntypedef unsigned uint;\n",
    "cuda_runtime.h cuda_runtime_api.h": "#include <stdlib.h>\n#include <math.h>\n#include <limits.h>\n",
    "cub/cub.cuh": "".join(
        f"#include <cub/{level}/{level}_{name}.cuh>\n"
        for level, names in (("warp", "load reduce scan store"), ("block", "load radix_sort reduce scan store"))
        for name in names.split()
    ),
    """assert.h cassert stdbool.h stdarg.h cstdarg ctype.h cctype errno.h cerrno time.h ctime unistd.h fcntl.h getopt.h
    signal.h pthread.h omp.h memory.h malloc.h sys/time.h sys/stat.h sys/mman.h windows.h chrono deque exception
    filesystem fstream functional iomanip iterator list map memory mutex numeric optional ostream queue random set
    sstream stack stdexcept string_view thread unordered_map unordered_set
    device_launch_parameters.h cuda_profiler_api.h cublas_v2.h
    nvtx3/nvToolsExt.h thrust/device_vector.h thrust/host_vector.h thrust/device_ptr.h thrust/sort.h thrust/reduce.h
    thrust/scan.h thrust/copy.h thrust/fill.h thrust/sequence.h thrust/transform.h""": "",
}
_BODIES |= {
    name: f"#include <cuda/std/{name}>\nnamespace std {{ using namespace ::cuda::std; }}\n"
    for name in ("type_traits", "limits", "utility", "array", "tuple", "complex")
}
HEADERS = {
    name: f"#pragma once\nnamespace std {{}}\n{body}" for names, body in _BODIES.items() for name in names.split()
}
