// What makes an instruction wait for a load? Twelve loads are on their way at once, and are used one by one.
__global__ void blend(float* out, const float* in) {
  const float* row = in + threadIdx.x;
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 12; i++) sum = sum * 0.5f + row[32 * i];
  out[threadIdx.x] = sum;
}
