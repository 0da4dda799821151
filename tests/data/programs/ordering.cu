// Work that seems to be in order and is not. `./a` runs the correct form of every case, and `./a bad` the faulty one.
#include <cstdio>
#include <cuda/barrier>
#include <cuda_runtime.h>

enum Wait { NEVER, FIRST, AFTER_LOAD, ONE_WARP, ONE_WARP_THEN_BARRIER, ONE_WARP_THEN_MBARRIER };
enum Trigger { NONE, EARLY, LATE, FENCED };

// Computes y = x + weights. The weights are read before any wait, as a prefetch would.
template <Wait W, Trigger T> __global__ void step(const int *weights, int *x, int *y) {
  if (T == EARLY) cudaTriggerProgrammaticLaunchCompletion();
  int sum;
  asm volatile("ld.global.s32 %0, [%1];" : "=r"(sum) : "l"(weights + threadIdx.x) : "memory");
  __shared__ cuda::barrier<cuda::thread_scope_block> ready;
  if (W == ONE_WARP_THEN_MBARRIER) { if (!threadIdx.x) init(&ready, blockDim.x); __syncthreads(); }
  if (W == FIRST || W >= ONE_WARP && threadIdx.x < 32) cudaGridDependencySynchronize();
  if (W == ONE_WARP_THEN_BARRIER) __syncthreads();
  if (W == ONE_WARP_THEN_MBARRIER) ready.arrive_and_wait();
  sum += x[threadIdx.x];
  if (W == AFTER_LOAD) cudaGridDependencySynchronize();
  if (T == LATE) { asm volatile("" :: "r"(sum) : "memory"); cudaTriggerProgrammaticLaunchCompletion(); }
  y[threadIdx.x] = sum + 1;
  if (T == FENCED) { __threadfence(); __syncthreads(); cudaTriggerProgrammaticLaunchCompletion(); }
}
__global__ void set(int *x, int value) { x[threadIdx.x] = value; }
__global__ void ignore(int *) {}
__global__ void add(const int *x, int *y) { y[threadIdx.x] += x[threadIdx.x] + 1; }

struct Job { int a, b, result; int *out; };
__global__ void run(Job *job) { job->result = job->a + job->b; if (job->out) job->out[1] = 1; }
__global__ void run_each(Job *jobs) { jobs[threadIdx.x].result = 1; }
__global__ void run_when_told(Job *job, volatile int *go) { while (!*go); job->result += 1; }
__managed__ int total, spare;
__global__ void set_total() { total++; }

static int *w, *x, *y, *z, host[64];
static cudaStream_t s, other;
static cudaEvent_t event;
static cudaGraph_t graph;
static volatile int sink;
using Kernel = void (*)(const int *, int *, int *);

static void launch(Kernel kernel, int *from, int *to, cudaLaunchAttribute attribute = {}, cudaStream_t stream = s) {
  cudaLaunchConfig_t config{1, 64, 0, stream, &attribute, 1};
  cudaLaunchKernelEx(&config, kernel, w, from, to);
}
static cudaLaunchAttribute attribute(cudaLaunchAttributeID id) {
  cudaLaunchAttribute made{id};
  if (id == cudaLaunchAttributeProgrammaticStreamSerialization) made.val.programmaticStreamSerializationAllowed = 1;
  else made.val.programmaticEvent.event = event;
  return made;
}
static void capture() { cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal); }
static cudaGraphExec_t instantiate() {
  cudaGraphExec_t ready;
  cudaStreamEndCapture(s, &graph), cudaGraphInstantiate(&ready, graph), cudaDeviceSynchronize();
  return ready;
}
static void replay() { cudaGraphLaunch(instantiate(), s); }
static void order() { cudaEventRecord(event, s), cudaStreamWaitEvent(other, event); }
static void start(const char *name) {
  cudaDeviceSynchronize();
  fprintf(stderr, "case %s %d\n", name, cudaGetLastError());
  for (int *each : {w, x, y, z}) cudaMemset(each, 0, 4096);
  cudaDeviceSynchronize();
}
static void deep(int depth, void (*call)()) { depth ? deep(depth - 1, call) : call(); }

#define CASE(name) start(#name);
int main(int argc, char **) {
  const bool bad = argc > 1;
  for (int **each : {&w, &x, &y, &z}) cudaMalloc(each, 4096);
  cudaStreamCreateWithFlags(&s, cudaStreamNonBlocking), cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  const auto early = attribute(cudaLaunchAttributeProgrammaticStreamSerialization);
  const auto triggered = attribute(cudaLaunchAttributeProgrammaticEvent);
  const auto started = attribute(cudaLaunchAttributeLaunchCompletionEvent);
  const Kernel primary = step<FIRST, EARLY>, waits = step<FIRST, LATE>, careless = step<NEVER, NONE>;

  CASE(no_wait) { launch(primary, x, y); launch(bad ? careless : waits, y, z, early); }
  CASE(late_wait) { launch(primary, x, y); launch(bad ? step<AFTER_LOAD, NONE> : waits, y, z, early); }
  CASE(no_attribute) { launch(primary, x, y); if (bad) launch(careless, y, z, early); else launch(careless, y, z); }
  CASE(no_trigger) { launch(careless, x, y, {}, 0); launch(bad ? careless : waits, y, z, early, 0); }
  CASE(synchronized) { launch(primary, x, y); if (!bad) cudaStreamSynchronize(s); launch(careless, y, z, early); }
  CASE(prefetch) { launch(primary, x, bad ? w : y); launch(waits, y, z, early); }
  CASE(one_warp) { launch(primary, x, y); launch(bad ? step<ONE_WARP, NONE> : step<ONE_WARP_THEN_BARRIER, NONE>, y, z, early); }
  CASE(mbarrier) { launch(primary, x, y); launch(bad ? careless : step<ONE_WARP_THEN_MBARRIER, NONE>, y, z, early); }
  CASE(overwrite) { launch(bad ? primary : waits, x, y); launch(careless, z, x, early); }
  CASE(fenced) { launch(bad ? waits : step<FIRST, FENCED>, x, y); launch(careless, y, z, early); }
  CASE(chain) { launch(primary, x, y); launch(bad ? primary : waits, x, z, early); launch(careless, y, x + 64, early); }
  CASE(captured) { capture(); launch(primary, x, y); launch(bad ? careless : waits, y, z, early); replay(); }
  CASE(programmatic_event) {
    launch(primary, x, y, triggered), cudaStreamWaitEvent(other, event);
    launch(bad ? careless : waits, y, z, {}, other);
  }
  CASE(captured_event) {
    capture(), launch(primary, x, y, triggered), cudaStreamWaitEvent(other, event);
    launch(bad ? careless : waits, y, z, {}, other);
    cudaEventRecord(event, other), cudaStreamWaitEvent(s, event), replay();
  }
  CASE(launch_completion) {
    set<<<1, 64, 0, s>>>(x, 1), launch(primary, x, y, started), cudaStreamWaitEvent(other, event);
    launch(waits, bad ? y : x, z, {}, other);
  }

  CASE(escaped_reader) { capture(); add<<<1, 1, 0, s>>>(w, x); add<<<1, 1, 0, other>>>(bad ? x : z, y); replay(); }
  CASE(escaped_writer) {
    capture(), add<<<1, 1>>>(w, x), add<<<1, 1, 0, s>>>(x, y);
    auto ready = instantiate();
    set<<<1, 1, 0, s>>>(bad ? w : z, 5), cudaGraphLaunch(ready, s);
  }
  CASE(escaped_last) {
    capture(), set<<<1, 1, 0, s>>>(z, 1), add<<<1, 1, 0, bad ? 0 : s>>>(x, y);
    auto ready = instantiate();
    set<<<1, 1, 0, s>>>(x, 5), cudaGraphLaunch(ready, s), cudaMemcpyAsync(host, y, 4, cudaMemcpyDefault, s);
  }
  CASE(escaped_to_graph_memory) {
    int *scratch;
    capture(), cudaMallocAsync(&scratch, 4, s), ignore<<<1, 1, 0, bad ? 0 : s>>>(scratch);
    cudaFreeAsync(scratch, s), replay();
  }
  CASE(escaped_fill) { capture(); cudaMemsetAsync(y, 0, 4, bad ? 0 : s); add<<<1, 1, 0, s>>>(x, y); replay(); }
  CASE(empty_graph) { capture(); set<<<1, 1, 0, bad ? 0 : s>>>(x, 1); replay(); }
  CASE(relaunch) {
    capture(), add<<<1, 1, 0, s>>>(x, y);
    auto ready = instantiate();
    cudaGraphLaunch(ready, s);
    for (int i = 0; i < 100; i++) cudaStreamQuery(other);
    if (bad) add<<<1, 1, 0, other>>>(x, y); else cudaGraphLaunch(ready, other);
  }

  CASE(pageable) {
    host[0] = 7, cudaMemcpy(x, host, 4, cudaMemcpyHostToDevice);
    if (!bad) cudaStreamSynchronize(0);
    add<<<1, 1, 0, s>>>(x, y);
  }
  CASE(before_pageable) {
    set<<<1, 1>>>(x, 3), cudaMemcpy(z, bad ? w : host, 4, cudaMemcpyDefault);
    add<<<1, 1, 0, s>>>(x, y);
  }
  CASE(pooled) {
    int *scratch;
    cudaMallocAsync(&scratch, 4, s), set<<<1, 1, 0, s>>>(scratch, 1);
    if (!bad) cudaStreamSynchronize(s);
    cudaFree(scratch);
  }
  CASE(peer) {
    set<<<1, 1, 0, s>>>(x, 3);
    if (bad) cudaMemcpy(y, x, 4, cudaMemcpyDefault); else cudaMemcpyPeer(y, 0, x, 0, 4);
    add<<<1, 1, 0, other>>>(y, z);
  }
  CASE(long_ago) {
    cudaMemsetAsync(x, 1, 4, s);
    if (!bad) order();
    for (int i = 1; i < 1000; i++) cudaMemsetAsync(x + i, 1, 4, s);
    add<<<1, 1, 0, other>>>(x, y);
  }
  CASE(long_ago_rows) {
    int *rows;
    cudaMalloc(&rows, 8192), cudaMemset2DAsync(rows, 1024, 1, 4, 8, s);
    if (!bad) order();
    for (int i = 1; i < 200; i++) cudaMemset2DAsync(rows + i, 1024, 1, 4, 8, s);
    add<<<1, 1, 0, other>>>(rows + 512, y);
  }
  CASE(deep_stack) {
    set<<<1, 1, 0, s>>>(x, 1);
    if (!bad) order();
    deep(300, [] { add<<<1, 1, 0, other>>>(x, y); });
  }

  Job *jobs;
  int *pinned;
  cudaMallocManaged(&jobs, 1000 * sizeof(Job)), cudaMallocHost(&pinned, 200 * 4096);
  CASE(many_pending) {
    for (int i = 0; i < 100; i++) cudaMemcpyAsync(pinned + 32768 * !!i + 1024 * i, x, 4096, cudaMemcpyDefault, s);
    if (!bad) cudaStreamSynchronize(s);
    sink = pinned[5];
  }
  CASE(field) { *jobs = {1, 2}; run<<<1, 1>>>(jobs); sink = bad ? jobs->result : jobs->a; }
  CASE(field_of_many) { run_each<<<1, 1000>>>(jobs); if (bad) sink = jobs[700].result; else jobs[700].b = 1; }
  CASE(part_of_copy) { cudaMemcpyAsync(pinned + 4, x, 16, cudaMemcpyDefault, s); sink = pinned[bad ? 7 : 8]; }
  CASE(variable) { set_total<<<1, 1>>>(); sink = bad ? total : spare; }
  CASE(through_pointer) {
    Job *job;
    cudaMallocManaged(&job, sizeof(Job)), *job = {1, 2, 0, pinned};
    run<<<1, 1>>>(job), sink = pinned[bad];
  }
  CASE(told) {
    *pinned = 0;
    if (bad) run<<<1, 1>>>(jobs); else run_when_told<<<1, 1>>>(jobs, pinned);
    jobs->result = 5, *(volatile int *)pinned = 1;
  }
  CASE(rows_changed) {
    pinned[64] = 0, cudaMemcpy2DAsync(x, 16, pinned, 256, 16, 2, cudaMemcpyDefault, s);
    pinned[bad ? 64 : 32] = 9;
  }
  CASE(end)
}
