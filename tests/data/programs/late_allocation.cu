// A persistent kernel is handed memory that is allocated after it has started. It writes as many words as the argument says.
#include <cstdio>
#include <cstdlib>

struct Mailbox {
  int started;
  int done;
  int* work;
};

__global__ void server(volatile Mailbox* mailbox, int jobs, int count) {
  for (int job = 0; job < jobs; job++) {
    int* work;
    mailbox->started = 1;
    while (!(work = mailbox->work)) {}
    for (int i = 0; i < count; i++) work[i] = job + i;
    mailbox->work = nullptr;
    __threadfence_system();
    mailbox->done = job + 1;
  }
}

int main(int, char** arguments) {
  const int jobs = 3;
  volatile Mailbox* mailbox;
  int* work[jobs];
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaHostAlloc((void**)&mailbox, sizeof(Mailbox), cudaHostAllocMapped);
  mailbox->started = mailbox->done = 0;
  mailbox->work = nullptr;
  server<<<1, 1, 0, stream>>>(mailbox, jobs, atoi(arguments[1]));
  while (!mailbox->started && cudaStreamQuery(stream) == cudaErrorNotReady) {}
  for (int job = 0; job < jobs; job++) {
    cudaMalloc(&work[job], 32 * sizeof(int));
    mailbox->work = work[job];
    while (mailbox->done == job && cudaStreamQuery(stream) == cudaErrorNotReady) {}
  }
  if (cudaStreamSynchronize(stream)) return 0;
  int result[32];
  cudaMemcpy(result, work[jobs - 1], sizeof result, cudaMemcpyDeviceToHost);
  printf("last %d\n", result[31]);
}
