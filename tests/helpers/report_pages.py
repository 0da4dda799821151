"""A report to test, and what a test reads from it in a browser."""

import numpy as np
from support import quick_cuda as cuda

BRANCHY = """__device__ __forceinline__ int triple(int x) {
  return 3 * x + 1;
}
__global__ void k(int* out, int n) {
  __shared__ int tile[64];
  int count = 0;
  for (int x = threadIdx.x + 1; x != 1; count++)
    x = x % 2 ? triple(x) : x / 2;
  tile[threadIdx.x] = count;
  out[blockIdx.x * n + threadIdx.x] = tile[threadIdx.x ^ 32];
}"""


def branchy(blocks=1, words=64, **options):
    """Report on a kernel that diverges and has a race. With too few words, one of its blocks faults."""
    return cuda(BRANCHY).report(blocks, 64, [np.zeros(words, np.int32), 64], **options)


def chosen(page):
    return page.inner_text(".row[aria-selected] span")


def row_with(page, text):
    return page.locator(".row[id]", has_text=text).first


def cells(page, register):
    return page.locator("#registers tr", has=page.locator(f"th:text-is('{register}')")).locator("td").all_inner_texts()


def is_in_view(page, selector):
    """Whether a click on the middle of an element would hit that element."""
    return page.eval_on_selector(
        selector,
        """(target) => {
          const box = target.getBoundingClientRect();
          const x = box.x + Math.min(box.width / 2, 200);
          return target.contains(document.elementFromPoint(x, box.y + box.height / 2));
        }""",
    )
