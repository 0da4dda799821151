// A correct kernel with an array in shared memory.
__global__ void reverse(int* out) {
  __shared__ int tile[32];
  tile[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = tile[31 - threadIdx.x];
}

int main() {
  int* out;
  cudaMalloc(&out, 128);
  reverse<<<1, 32>>>(out);
  return cudaFree(out);
}
