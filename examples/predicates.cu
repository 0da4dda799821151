// How many predicates are there, and what do more cost? Ten conditions stay live around a loop.
__global__ void gates(float* values, const int* keys, int rounds) {
  bool open[10];
  for (int i = 0; i < 10; i++) open[i] = keys[32 * i + threadIdx.x] > 0;
  float x = values[threadIdx.x];
#pragma unroll 1
  for (int round = 0; round < rounds; round++)
    for (int i = 0; i < 10; i++)
      if (open[i]) x = x * x + i;
  values[threadIdx.x] = x;
}
