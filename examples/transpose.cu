// Transpose tiles of 32 x 32 floats through shared memory. A column of `tile` lies in one bank.
__global__ void transpose(float* data) {
  __shared__ float tile[32][32];
  data += 1024 * blockIdx.x + 32 * threadIdx.y + threadIdx.x;
  tile[threadIdx.y][threadIdx.x] = *data;
  __syncthreads();
  *data = tile[threadIdx.x][threadIdx.y];
}
