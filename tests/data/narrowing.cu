// Conversions to fp8 that do not saturate. No instruction does that, so they are written in integer arithmetic.
#include <cuda_fp8.h>

__global__ void cuda_e5m2(unsigned char* out, const float* x) {
  *out = __nv_cvt_float_to_fp8(*x, __NV_NOSAT, __NV_E5M2);  // born
}

__global__ void cuda_e4m3(unsigned char* out, const float* x) {
  *out = __nv_cvt_float_to_fp8(*x, __NV_NOSAT, __NV_E4M3);  // born
}

// This one takes a value that would be subnormal for zero.
__global__ void from_the_bits(unsigned char* out, const float* x) {
  unsigned bits = __float_as_uint(*x), size = bits & 0x7fffffff, byte = 0x7f;
  if (size < __float_as_uint(480.f)) byte = size >> 23 < 121 ? 0 : (size + 0x7ffff + (size >> 20 & 1) >> 20) - 120 * 8;
  *out = byte | bits >> 31 << 7;  // born
}
