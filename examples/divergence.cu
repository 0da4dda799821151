// Where is the active mask? Each lane counts the Collatz steps of its own number.
__global__ void collatz(int* steps) {
  unsigned n = threadIdx.x + 1;
  int count = 0;
  while (n != 1) {
    n = n % 2 ? 3 * n + 1 : n / 2;
    count++;
  }
  steps[threadIdx.x] = count;
}
