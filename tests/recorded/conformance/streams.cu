// The order of streams, events and the host's functions, and memory that processes share.
#include <sys/wait.h>
#include <unistd.h>
#include <thread>
#include "probe.h"
// It gives up after a while, in case the host never writes.
__global__ void await(volatile int* flag, int* out, int value) {
  for (long turns = 0; !*flag && turns < 20000000; turns++) {}
  *out = *flag ? value : -1;
}
__global__ void append(int* digits, int digit) { *digits = 10 * *digits + digit; }
__global__ void greet() { printf("kernel_prints_after_host 1\n"); }
struct Shared { cudaIpcMemHandle_t memory; cudaIpcEventHandle_t event; };

void child(int input) {
  Shared shared; int* digits; cudaEvent_t event;
  if (read(input, &shared, sizeof shared) != sizeof shared) _exit(1);
  S("ipc_open", cudaIpcOpenMemHandle((void**)&digits, shared.memory, cudaIpcMemLazyEnablePeerAccess));
  S("ipc_open_event", cudaIpcOpenEventHandle(&event, shared.event));
  cudaStreamWaitEvent(0, event);
  append<<<1, 1>>>(digits, 2);
  V("ipc_child_sees", fetch(digits));
  S("ipc_close", cudaIpcCloseMemHandle(digits));
  _exit(0);
}

int main() {
  setvbuf(stdout, 0, _IOLBF, 0);
  int ends[2];
  if (pipe(ends)) return 1;
  if (!fork()) child(ends[0]);
  int *digits = zeroed<int>(1), *other = zeroed<int>(1), *flag;
  cudaMallocHost(&flag, 4);
  cudaStream_t blocking, apart; cudaEvent_t first, second; float time;
  cudaStreamCreate(&blocking); cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking);
  cudaEventCreate(&first); cudaEventCreate(&second);
  // Loading a kernel can wait for the others, so each is launched once beforehand.
  *flag = 1; await<<<1, 1>>>(flag, other, 0); append<<<1, 1>>>(other, 0); cudaDeviceSynchronize();
  S("event_never_recorded_query", cudaEventQuery(first));
  S("event_never_recorded_elapsed", cudaEventElapsedTime(&time, first, second));

  *flag = 0;
  cudaEventRecord(first, blocking); await<<<1, 1, 0, blocking>>>(flag, digits, 1); cudaEventRecord(second, blocking);
  S("busy_stream", cudaStreamQuery(blocking));
  cudaStreamQuery(blocking); S("not_ready_is_last_error", cudaGetLastError());
  S("busy_event", cudaEventQuery(second));
  S("busy_elapsed", cudaEventElapsedTime(&time, first, second));
  S("legacy_while_blocking_is_busy", cudaStreamQuery(0));
  S("idle_stream", cudaStreamQuery(apart));
  append<<<1, 1, 0, apart>>>(other, 7); S("other_stream_overtakes", cudaStreamSynchronize(apart));
  append<<<1, 1>>>(digits, 2);
  append<<<1, 1, 0, cudaStreamPerThread>>>(digits, 3);
  cudaEventRecord(first, cudaStreamPerThread); cudaStreamWaitEvent(apart, first); append<<<1, 1, 0, apart>>>(digits, 4);
  cudaEventRecord(first, 0);
  S("waiting_stream", cudaStreamQuery(apart));
  *flag = 1;
  V("order_through_legacy_and_event", fetch(digits));

  *flag = 0;
  await<<<1, 1, 0, apart>>>(flag, digits, 5);
  int pageable = 6; cudaMemcpyAsync(other, &pageable, 4, cudaMemcpyHostToDevice, apart); pageable = 0;
  std::thread releaser([&] { usleep(20000); *flag = 1; });
  S("thread_releases_kernel", cudaStreamSynchronize(apart)); releaser.join();
  V("released_kernel", fetch(digits)); V("pageable_source_is_staged", fetch(other));

  static int calls;
  cudaLaunchHostFunc(blocking, [](void*) { usleep(20000); calls = 10 * calls + 1; }, 0);
  cudaStreamAddCallback(0, [](cudaStream_t, cudaError_t status, void*) { calls = 10 * calls + 2 + status; }, 0, 0);
  cudaStreamDestroy(blocking); cudaDeviceSynchronize(); V("host_functions_in_order", calls);

  cuStreamWaitValue32(apart, (CUdeviceptr)digits, 9, CU_STREAM_WAIT_VALUE_GEQ); append<<<1, 1, 0, apart>>>(digits, 1);
  S("waits_for_value", cudaStreamQuery(apart));
  cuStreamWriteValue32(0, (CUdeviceptr)digits, 12, 0); V("after_value", fetch(digits));
  greet<<<1, 1>>>(); usleep(20000); V("host_prints_first", 1); cudaDeviceSynchronize();

  Shared shared; cudaEvent_t event; void* own;
  cudaMemset(digits, 0, 4);
  cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming);
  S("ipc_handle_of_pinned", cudaIpcGetMemHandle(&shared.memory, flag));
  S("ipc_handle_of_plain_event", cudaIpcGetEventHandle(&shared.event, first));
  cudaIpcGetMemHandle(&shared.memory, digits); cudaIpcGetEventHandle(&shared.event, event);
  S("ipc_open_own", cudaIpcOpenMemHandle(&own, shared.memory, cudaIpcMemLazyEnablePeerAccess));
  cudaLaunchHostFunc(0, [](void*) { usleep(1500000); }, 0); append<<<1, 1>>>(digits, 1); cudaEventRecord(event);
  if (write(ends[1], &shared, sizeof shared) != sizeof shared) return 1;
  wait(0); V("ipc_parent_sees", fetch(digits));
  if (!fork()) { S("forked_child", cudaMalloc(&own, 4)); _exit(0); }
  wait(0);
}
