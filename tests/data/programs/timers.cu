// Time some work as benchmarks do, and print a name and a number on each line. The argument chooses a part.
#include <cstdio>
#include <functional>
#include <string>
#include <vector>

constexpr int COUNT = 1 << 16;
cudaStream_t first, second;
float *x, *y;
int *indices, *steps;

__global__ void saxpy(float *y, const float *x, float a) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] += a * x[i];
}

__global__ void gather(float *y, const float *x, const int *indices) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = x[indices[i]];
}

// It uses up its count, so its work can't be told from memory afterwards.
__global__ void count_down(float *y, int *steps) {
  float value = *y;
#pragma unroll 1
  for (int left = *steps; left > 0; left--) value = value * value + 0.25f;
  *y = value;
  *steps = 0;
}

__global__ void loop(float *y, int steps) {
  float value = threadIdx.x;
#pragma unroll 1
  for (int step = 0; step < steps; step++) value = value * value + 0.25f;
  if (value == 3) *y = value;
}

__global__ void clear(float *begin, float *end) {
  for (float *place = begin + threadIdx.x; place < end; place += blockDim.x) *place = 0;
}

__device__ int calls;
__global__ void with_effects() {
  delete new int;
  printf("calls %d\n", ++calls);
}

__device__ long now() {
  long time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void stamp(long *time) { *time = now(); }

__global__ void sleep_nanoseconds(long time) {
  for (long start = now(); now() - start < time;) {}
}

__global__ void sleep_cycles(long cycles) {
  for (long start = clock64(); clock64() - start < cycles;) {}
}

__global__ void wait_for_host(volatile int *flag) {
  while (!*flag) {}
}

__global__ void go_round(cudaGraphConditionalHandle handle, int *rounds) { cudaGraphSetConditional(handle, --*rounds > 0); }

void show(const char *name, std::function<void()> work) {
  cudaEvent_t start, stop;
  cudaEventCreate(&start), cudaEventCreate(&stop);
  cudaEventRecord(start, first);
  work();
  cudaEventRecord(stop, first);
  cudaEventSynchronize(stop);
  float milliseconds = -1;
  cudaEventElapsedTime(&milliseconds, start, stop);
  printf("%s %.3f\n", name, 1000 * milliseconds);
}

template <class T> void upload(T *target, std::vector<T> values) {
  cudaMemcpyAsync(target, values.data(), values.size() * sizeof(T), cudaMemcpyDefault, first);
}

template <class T> T download(T *source) {
  T value;
  cudaMemcpy(&value, source, sizeof(T), cudaMemcpyDefault);
  return value;
}

void repeats() {
  for (int i = 0; i < 20; i++) saxpy<<<32, 256, 0, first>>>(y + i % 2 * 8192, x, i);
  printf("sum %.0f\n", download(y) + download(y + 8192));
  for (int stride : {1, 33, 1}) {
    std::vector<int> pattern(COUNT);
    for (int i = 0; i < COUNT; i++) pattern[i] = i * stride % COUNT;
    upload(indices, pattern);
    for (int i = 0; i < 2; i++) show(stride == 1 ? "gather_near" : "gather_far", [] { gather<<<COUNT / 256, 256, 0, first>>>(y, x, indices); });
  }
  for (int count : {100, 3000, 100, 3000}) {
    upload(steps, {count});
    show(count == 100 ? "few_steps" : "many_steps", [] { count_down<<<1, 1, 0, first>>>(y, steps); });
  }
  show("same_steps", [] { loop<<<1, 1, 0, first>>>(y, 3000); });
  for (int count : {1024, 4096, 1024}) clear<<<1, 32, 0, first>>>(y, y + count);
  with_effects<<<1, 1>>>();
}

void timers() {
  long *stamps;
  cudaMalloc(&stamps, 16);
  show("around_stamps", [=] {
    stamp<<<1, 1, 0, first>>>(stamps);
    loop<<<1, 1, 0, first>>>(y, 5000);
    stamp<<<1, 1, 0, first>>>(stamps + 1);
  });
  printf("between_stamps %.3f\n", (download(stamps + 1) - download(stamps)) / 1000.0);
  show("sleep_100", [] { sleep_nanoseconds<<<4, 64, 0, first>>>(100000); });
  show("sleep_cycles", [] { sleep_cycles<<<1, 1, 0, first>>>(198000); });
}

void waits() {
  auto work = [](cudaStream_t stream) { loop<<<1, 1, 0, stream>>>(y, 5000); };
  show("alone", [=] { work(first); });
  show("beside", [=] { work(second), work(first); });
  show("after_host", [=] { work(second), cudaStreamSynchronize(second), work(first); });
  show("after_default", [=] { work(0), work(first); });
  int *flag;
  cudaMallocHost(&flag, 4);
  *flag = 0;
  wait_for_host<<<1, 1, 0, second>>>(flag);
  show("beside_waiting", [=] { work(first); });
  *(volatile int *)flag = 1;

  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaGraphExec_t instance;
  cudaGraphNodeParams parameters = {cudaGraphNodeTypeConditional};
  cudaGraphCreate(&graph, 0);
  cudaGraphConditionalHandleCreate(&parameters.conditional.handle, graph, 1, cudaGraphCondAssignDefault);
  parameters.conditional.type = cudaGraphCondTypeWhile;
  parameters.conditional.size = 1;
  cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &parameters);
  cudaStreamBeginCaptureToGraph(first, parameters.conditional.phGraph_out[0], nullptr, nullptr, 0, cudaStreamCaptureModeRelaxed);
  work(first);
  go_round<<<1, 1, 0, first>>>(parameters.conditional.handle, steps);
  cudaStreamEndCapture(first, nullptr);
  cudaGraphInstantiate(&instance, graph);
  upload(steps, {3});
  show("three_rounds", [=] { cudaGraphLaunch(instance, first); });
}

void mistakes() {
  show("racing", [] { saxpy<<<1, 32, 0, second>>>(y, x, 1), saxpy<<<1, 32, 0, first>>>(y, x, 1); });
  cudaDeviceSynchronize();
  show("faulting", [] { saxpy<<<1, 32, 0, first>>>(nullptr, x, 1), loop<<<1, 1, 0, first>>>(y, 1); });
}

int main(int, char **words) {
  std::string part = words[1];
  cudaStreamCreate(&first), cudaStreamCreate(&second);
  cudaMalloc(&x, 4 * COUNT), cudaMalloc(&y, 4 * COUNT), cudaMalloc(&indices, 4 * COUNT), cudaMalloc(&steps, 4);
  upload(x, std::vector<float>(COUNT, 1));
  cudaMemsetAsync(y, 0, 4 * COUNT, first);
  cudaDeviceSynchronize();
  (part == "repeats" ? repeats : part == "timers" ? timers : part == "waits" ? waits : mistakes)();
  cudaDeviceSynchronize();
}
