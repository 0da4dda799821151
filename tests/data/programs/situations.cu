// What a GPU can't be asked safely, or that needs two. The first argument chooses. Never run these on a real GPU.
#include <dlfcn.h>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <thread>
__global__ void store(int* at, int value) { *at = value; }
__global__ void await(volatile int* flag) { while (!*flag) {} }
__global__ void racy(int* data) { *data += threadIdx.x; }
__global__ void greet() { printf("greeting\n"); }
__global__ void fetch(cudaTextureObject_t texture, int* out) { *out = tex1Dfetch<int>(texture, 0); }
__device__ int variable = 5;

extern "C" int situation(const char* name) {
  auto is = [&](const char* other) { return !strcmp(name, other); };
  int *data, *flag, value = 0;
  if (cudaError_t status = cudaMalloc(&data, 4)) return printf("status %d\n", status), 0;
  cudaMallocHost(&flag, 4), *flag = 0;
  if (is("peers") || is("strangers")) {
    store<<<1, 1>>>(data, 1), cudaMemcpyToSymbol(variable, &value, 4);
    cudaSetDevice(1), cudaMemcpyFromSymbol(&value, variable, 4);
    if (is("peers")) cudaDeviceEnablePeerAccess(0, 0);
    store<<<1, 1>>>(data, value);
  }
  if (is("exit")) return greet<<<1, 1>>>(), racy<<<1, 2>>>(data), 0;
  if (is("abandon")) return await<<<1, 1>>>(flag), 0;
  if (is("deadlock")) await<<<1, 1>>>(flag);
  if (is("crash")) racy<<<1, 2>>>(data), cudaDeviceSynchronize(), await<<<1, 1>>>(flag), raise(SIGKILL);
  if (is("late")) store<<<1, 1>>>(nullptr, 1), printf("launch %d, ", cudaGetLastError());
  if (is("threads")) {  // With a stream for each thread, the second does not wait for the first.
    await<<<1, 1>>>(flag);
    std::thread([&] { store<<<1, 1>>>(flag, 1); }).join();
  }
  if (is("texture")) {
    cudaResourceDesc source = {cudaResourceTypeLinear};
    cudaTextureDesc how = {};
    cudaTextureObject_t texture;
    source.res.linear = {data, cudaCreateChannelDesc<int>(), 4};
    cudaCreateTextureObject(&texture, &source, &how, 0), cudaDestroyTextureObject(texture);
    fetch<<<1, 1>>>(texture, data);
  }
  if (is("library")) {
    void* handle;
    float factor = 2;
    ((int (*)(void**))dlsym(RTLD_DEFAULT, "cublasCreate_v2"))(&handle);
    ((int (*)(void*, int, float*, void*, int))dlsym(RTLD_DEFAULT, "cublasSscal_v2"))(handle, 2, &factor, data, 1);
  }
  if (is("unknown")) printf("%d, ", ((int (*)())dlsym(RTLD_DEFAULT, "cublasSsbmv_v2"))());
  const int status = cudaDeviceSynchronize();
  cudaMemcpy(&value, data, 4, cudaMemcpyDefault);
  return printf("status %d, value %d\n", status, value), 0;
}
int main(int, char** words) { return situation(words[1]); }
