// One operation for each class of CUDA call. Each returns 0 only if every call succeeded and gave the right result.
// `interrupted.py` loads this as a library. As a program, it makes the calls from a signal's handler.
#include <csignal>
#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <sys/time.h>
#include <thread>
#define TRY(call) do { if (int status = (int)(call)) return status; } while (0)

__global__ void triple(float *x) { x[threadIdx.x] *= 3; }
__global__ void wait_for(volatile int *flag, int *out) { while (!*flag); *out = 42; }
__global__ void write_to(int *p) { *p = 1; }
__global__ void race(int *p) { *p += threadIdx.x; }

template <class F> static int on_two(float expected, F change) {
  float *x, value = 2;
  cudaStream_t stream;
  TRY(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  TRY(cudaMallocAsync(&x, 4, stream));
  TRY(cudaMemcpyAsync(x, &value, 4, cudaMemcpyDefault, stream));
  TRY(change(x, stream));
  TRY(cudaMemcpyAsync(&value, x, 4, cudaMemcpyDefault, stream));
  TRY(cudaFreeAsync(x, stream));
  TRY(cudaStreamSynchronize(stream));
  TRY(cudaStreamDestroy(stream));
  return value == expected ? 0 : -1;
}

static int query() { int count = 0; TRY(cudaGetDeviceCount(&count)); return count == 1 ? 0 : -1; }
static int allocate() { void *p = nullptr; TRY(cudaMalloc(&p, 64)); return p ? cudaFree(p) : -1; }
static int fill() { return on_two(0, [](float *x, cudaStream_t s) { return cudaMemsetAsync(x, 0, 4, s); }); }
static int launch() { return on_two(6, [](float *x, cudaStream_t s) { triple<<<1, 1, 0, s>>>(x); return cudaGetLastError(); }); }
static int event() {
  return on_two(2, [](float *, cudaStream_t s) {
    cudaEvent_t e;
    TRY(cudaEventCreate(&e)); TRY(cudaEventRecord(e, s)); TRY(cudaEventSynchronize(e));
    return (int)cudaEventDestroy(e);
  });
}
static int graph() {
  return on_two(18, [](float *x, cudaStream_t s) {
    cudaGraph_t g; cudaGraphExec_t e;
    TRY(cudaStreamBeginCapture(s, cudaStreamCaptureModeRelaxed));
    triple<<<1, 1, 0, s>>>(x); triple<<<1, 1, 0, s>>>(x);
    TRY(cudaStreamEndCapture(s, &g)); TRY(cudaGraphInstantiate(&e, g)); TRY(cudaGraphLaunch(e, s));
    TRY(cudaGraphExecDestroy(e));
    return (int)cudaGraphDestroy(g);
  });
}
template <class... A> static int blas(const char *name, A... arguments) {
  return ((int (*)(A...))dlsym(RTLD_DEFAULT, name))(arguments...);
}
static int library() {
  return on_two(10, [](float *x, cudaStream_t s) {
    void *handle; float five = 5;
    TRY(blas("cublasCreate_v2", &handle)); TRY(blas("cublasSetStream_v2", handle, s));
    return blas("cublasSscal_v2", handle, 1, &five, x, 1);
  });
}

static struct { const char *name; int (*run)(); } operations[] = {
    {"query", query}, {"allocate", allocate}, {"fill", fill}, {"launch", launch}, {"event", event}, {"graph", graph}, {"library", library}};
static int *flag, *result;

extern "C" {
int failures, operations_run;

// This also serves as a capsule's destructor, which Python calls with its error indicator set.
void run_all() {
  for (auto &operation : operations) {
    if (int status = operation.run()) { failures++; printf("%s gave %d\n", operation.name, status); }
    __sync_fetch_and_add(&operations_run, 1);
  }
}

void query_often() { for (int i = 0; i < 100; i++) failures += query() + allocate() != 0; }

int start_waiting_kernel() {
  if (!flag) { TRY(cudaMallocHost(&flag, 4)); TRY(cudaMalloc(&result, 4)); }
  *flag = 0;
  wait_for<<<1, 1>>>(flag, result);
  return cudaGetLastError();
}
void release_kernel() { *(volatile int *)flag = 1; }

// Each way in which a call can wait for the kernel above.
int wait_by(const char *way, int *out) {
  if (!strcmp(way, "device")) return cudaDeviceSynchronize();
  if (!strcmp(way, "stream")) return cudaStreamSynchronize(0);
  if (!strcmp(way, "copy")) return cudaMemcpy(out, result, 4, cudaMemcpyDefault);
  if (!strcmp(way, "free")) { void *p; TRY(cudaMalloc(&p, 4)); return cudaFree(p); }
  cudaEvent_t e;
  TRY(cudaEventCreate(&e)); TRY(cudaEventRecord(e));
  return cudaEventSynchronize(e);
}

void launch_fault() { write_to<<<1, 1>>>(nullptr); }
void launch_race() { int *p; cudaMalloc(&p, 4); cudaMemset(p, 0, 4); race<<<1, 64>>>(p); }
void launch_after_python() { atexit([] { printf("after Python: %s\n", cudaGetErrorString(cudaMemset(result, 0, 4))); }); }
}

int main() {
  run_all();
  // The handler sets the next alarm as it ends, so the program gets on however slow the handler is.
  static const itimerval soon = {{0, 0}, {0, 30000}};
  signal(SIGALRM, [](int) { failures += query() + launch() != 0; release_kernel(); setitimer(ITIMER_REAL, &soon, nullptr); });
  setitimer(ITIMER_REAL, &soon, nullptr);
  int value = 0;
  for (int i = 0; i < 5; i++) { start_waiting_kernel(); failures += wait_by("copy", &value); run_all(); }
  signal(SIGALRM, SIG_IGN);
  printf("%d failures, value %d\n", failures, value);
}
