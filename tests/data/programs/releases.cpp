// Uses each function and structure that CUDA 12 and 13 declare differently. It needs only a C++ compiler.
#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(condition) \
  if (!(condition)) printf("line %d: %s\n", __LINE__, #condition), exit(1)
#define OK(call) CHECK((call) == cudaSuccess)
#if CUDART_VERSION < 13000
#define EDGE_DATA
#define WITH_EDGE_DATA(name) name##_v2
#else
#define EDGE_DATA nullptr,
#define WITH_EDGE_DATA(name) name
#endif

// A structure that is followed by bytes which a call must neither write nor take for its reserved fields.
template <class T> struct Fenced {
  T value{};
  unsigned char fence[128];
  Fenced() { memset(fence, 0xEE, sizeof fence); }
  ~Fenced() {
    for (unsigned char each : fence) CHECK(each == 0xEE);
  }
};

const char *ADD_ONE = R"(.version 8.0
.target sm_90
.address_size 64
.visible .entry add_one(.param .u64 p) {
  .reg .u64 a;
  ld.param.u64 a, [p];
  red.global.add.u32 [a], 1;
  ret;
})";
cudaKernel_t kernel;
int *number;
void *parameters[] = {&number};

int read_number() {
  int value;
  OK(cudaMemcpy(&value, number, 4, cudaMemcpyDefault));
  return value;
}

void structures() {
  Fenced<cudaDeviceProp> properties;
  OK(cudaGetDeviceProperties(&properties.value, 0));
  CHECK(properties.value.major == 9 && properties.value.multiProcessorCount == 132);
  CHECK(properties.value.sharedMemPerBlockOptin == 227 * 1024 && properties.value.clusterLaunch);
#if CUDART_VERSION < 13000
  CHECK(properties.value.clockRate == 1980000 && properties.value.deviceOverlap && !properties.value.computeMode);
#endif
  Fenced<cudaPointerAttributes> pointer;
  OK(cudaPointerGetAttributes(&pointer.value, number));
  CHECK(pointer.value.type == cudaMemoryTypeDevice && pointer.value.devicePointer == number);
  Fenced<cudaFuncAttributes> function;
  OK(cudaFuncGetAttributes(&function.value, kernel));
  CHECK(function.value.binaryVersion == 90 && function.value.maxThreadsPerBlock == 1024);

  Fenced<cudaResourceDesc> resource, found;
  resource.value.resType = cudaResourceTypeLinear;
  resource.value.res.linear = {number, cudaCreateChannelDesc(32, 0, 0, 0, cudaChannelFormatKindSigned), 4};
  cudaTextureDesc sampling{};
  cudaTextureObject_t texture;
  OK(cudaCreateTextureObject(&texture, &resource.value, &sampling, nullptr));
  OK(cudaGetTextureObjectResourceDesc(&found.value, texture));
  CHECK(found.value.res.linear.devPtr == number);
}

void managed_memory() {
  void *managed;
  OK(cudaMallocManaged(&managed, 4096));
#if CUDART_VERSION < 13000
  int device = 0, host = cudaCpuDeviceId;
  OK(cudaMemAdvise_v2(managed, 4096, cudaMemAdviseSetAccessedBy, {cudaMemLocationTypeDevice, 0}));
  OK(cudaMemPrefetchAsync_v2(managed, 4096, {cudaMemLocationTypeDevice, 0}, 0, 0));
#else
  cudaMemLocation device{cudaMemLocationTypeDevice, 0}, host{cudaMemLocationTypeHost, 0};
#endif
  OK(cudaMemAdvise(managed, 4096, cudaMemAdviseSetPreferredLocation, device));
  OK(cudaMemPrefetchAsync(managed, 4096, host, 0));
  int preferred, last;
  OK(cudaMemRangeGetAttribute(&preferred, 4, cudaMemRangeAttributePreferredLocation, managed, 4096));
  OK(cudaMemRangeGetAttribute(&last, 4, cudaMemRangeAttributeLastPrefetchLocation, managed, 4096));
  CHECK(preferred == 0 && last == cudaCpuDeviceId);
  OK(cudaFree(managed));
}

void run(cudaGraph_t graph) {
  cudaGraphExec_t instance;
  OK(cudaGraphInstantiate(&instance, graph));
  OK(cudaGraphLaunch(instance, 0));
}

void graphs() {
  cudaGraph_t graph;
  cudaGraphNode_t fill, launch, from, to;
  OK(cudaGraphCreate(&graph, 0));
  cudaGraphNodeParams filling{cudaGraphNodeTypeMemset}, launching{cudaGraphNodeTypeKernel};
  filling.memset = {number, 0, 40, 4, 1, 1};
  launching.kernel.func = kernel;
  launching.kernel.gridDim = {1, 1, 1};
  launching.kernel.blockDim = {2, 1, 1};
  launching.kernel.kernelParams = parameters;
  OK(cudaGraphAddNode(&fill, graph, nullptr, EDGE_DATA 0, &filling));
  OK(WITH_EDGE_DATA(cudaGraphAddNode)(&launch, graph, &fill, nullptr, 1, &launching));
  size_t count = 1;
  OK(cudaGraphRemoveDependencies(graph, &fill, &launch, EDGE_DATA 1));
  OK(WITH_EDGE_DATA(cudaGraphGetEdges)(graph, nullptr, nullptr, nullptr, &count));
  CHECK(count++ == 0);
  OK(cudaGraphAddDependencies(graph, &fill, &launch, EDGE_DATA 1));
  OK(cudaGraphGetEdges(graph, &from, &to, EDGE_DATA & count));
  CHECK(count == 1 && from == fill && to == launch);
  OK(cudaGraphNodeGetDependencies(launch, &to, EDGE_DATA & count));
  OK(cudaGraphNodeGetDependentNodes(fill, &from, EDGE_DATA & count));
  CHECK(to == fill && from == launch);
  run(graph);
  CHECK(read_number() == 42);
}

void captures(cudaStream_t stream) {
  cudaGraph_t graph;
  cudaStreamCaptureStatus status;
  const cudaGraphNode_t *tails;
  size_t count;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  OK(cudaLaunchKernel(kernel, 1, 1, parameters, 0, stream));
  OK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &tails, EDGE_DATA & count));
  CHECK(status == cudaStreamCaptureStatusActive && count == 1);
  cudaGraphNode_t empty, last = tails[0];
  OK(cudaGraphAddEmptyNode(&empty, graph, &last, 1));
  OK(cudaStreamUpdateCaptureDependencies(stream, &empty, EDGE_DATA 1, cudaStreamSetCaptureDependencies));
  OK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &tails, EDGE_DATA & count));
  CHECK(count == 1 && tails[0] == empty);
  OK(cudaStreamEndCapture(stream, &graph));
  run(graph);
  CHECK(read_number() == 43);
}

void batches(cudaStream_t stream) {
  int seven = 7;
  void *targets[] = {number, number}, *sources[] = {&seven, &seven};
  size_t sizes[] = {4, 0}, first = 0;
  cudaMemcpyAttributes attributes{cudaMemcpySrcAccessOrderDuringApiCall};
#if CUDART_VERSION < 13000
  size_t failed;
  CHECK(cudaMemcpyBatchAsync(targets, sources, sizes, 2, &attributes, &first, 1, &failed, stream) && failed == 1);
  OK(cudaMemcpyBatchAsync(targets, sources, sizes, 1, &attributes, &first, 1, &failed, stream));
  OK(cudaThreadSynchronize());
#else
  OK(cudaMemcpyBatchAsync(targets, sources, sizes, 1, &attributes, &first, 1, stream));
#endif
  CHECK(read_number() == 7);
}

int main() {
  cudaLibrary_t library;
  cudaStream_t stream;
  OK(cudaLibraryLoadData(&library, ADD_ONE, nullptr, nullptr, 0, nullptr, nullptr, 0));
  OK(cudaLibraryGetKernel(&kernel, library, "add_one"));
  OK(cudaMalloc((void **)&number, 4));
  OK(cudaStreamCreate(&stream));
  structures();
  managed_memory();
  graphs();
  captures(stream);
  batches(stream);
  int runtime, driver;
  OK(cudaRuntimeGetVersion(&runtime));
  OK(cudaDriverGetVersion(&driver));
  cudaError_t too_large = cudaLaunchKernel(kernel, 1, 1025, parameters, 0, 0);
  printf("%d %d %s\n", runtime / 1000, driver / 1000, cudaGetErrorName(too_large));
  OK(cudaFree(number));
}
