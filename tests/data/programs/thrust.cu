#include <cstdio>
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

int main() {
  thrust::host_vector<int> host(100000);
  for (int i = 0; i < 100000; i++) host[i] = i * 7919 % 100000;
  thrust::device_vector<int> values = host;
  thrust::sort(values.begin(), values.end());
  printf("sorted %d, sum %lld, ", thrust::is_sorted(values.begin(), values.end()), thrust::reduce(values.begin(), values.end(), 0ll));
  thrust::inclusive_scan(values.begin(), values.begin() + 50000, values.begin());
  printf("scan %d\n", (int)values[49999]);
}
