// Which hardware is behind cooperative groups? One reduction over a warp.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;

__global__ void total(int* values) {
  auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  values[threadIdx.x] = cg::reduce(warp, values[threadIdx.x], cg::plus<int>());
}
