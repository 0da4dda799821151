// Cases that one GPU can't record, or that end in a kernel without code. The argument chooses one.
#include <cstdio>
#include <cstring>
__global__ void store(int *out) { *out = 7; }
int main(int, char **words) {
  int *out, value = 0;
  cudaFuncAttributes attributes;
  cudaStream_t stream;
  if (!strcmp(words[1], "probe")) return printf("%d\n", cudaFuncGetAttributes(&attributes, store)), 0;
  cudaMalloc(&out, 4);
  cudaMemset(out, 0, 4);
  cudaStreamCreate(&stream);
  if (!strcmp(words[1], "other_device")) cudaSetDevice(1);
  store<<<1, 1, 0, stream>>>(out);
  printf("%d ", cudaGetLastError());
  cudaStreamSynchronize(stream);
  cudaMemcpy(&value, out, 4, cudaMemcpyDefault);
  printf("%d\n", value);
}
