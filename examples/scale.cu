// `out` may overlap `in`, so the compiler has to keep the second load after the first store.
extern "C" __global__ void scale(float* out, const float* in, int n) {
#pragma unroll 1
  for (int i = threadIdx.x; i < n; i += 256) {
    out[i] = 2 * in[i];
    out[i + 128] = 2 * in[i + 128];
  }
}
