"""Build a program with the nvcc on `PATH`, once with each kind of runtime, and run it."""

import os
import pathlib
import subprocess

SOURCE = r"""
#include <thrust/device_vector.h>
#include <thrust/reduce.h>

__constant__ int step = 2;
__global__ void count(int *numbers) { numbers[threadIdx.x] = step * threadIdx.x; }

int main() {
  cudaDeviceProp device;
  if (cudaGetDeviceProperties(&device, 0) || device.major != 9) return 1;
  thrust::device_vector<int> numbers(100);
  count<<<1, 100>>>(numbers.data().get());
  return thrust::reduce(numbers.begin(), numbers.end()) != 9900;
}
"""

pathlib.Path("program.cu").write_text(SOURCE)
os.environ.pop("NVCC_APPEND_FLAGS", None)
subprocess.run(["nvcc", "-arch=sm_90", "-c", "program.cu"], check=True)
for runtime in "shared", "static":
    subprocess.run(["nvcc", "-arch=sm_90", f"-cudart={runtime}", "program.o", "-o", runtime], check=True)
    subprocess.run([f"./{runtime}"], check=True)
