"""A weak load is excused by the compare-and-swap that checks its value, wherever the code keeps that value."""

import functools

import numpy as np
import pytest

import warplens

HELPERS = """typedef unsigned u32;
__device__ u32 read(const u32* word) { return *word; }
__device__ void add(u32* word, u32& old) {
  u32 seen;
  do seen = old, old = atomicCAS(word, seen, seen + 1); while (old != seen);
}
__device__ __noinline__ u32 fetch(const u32* word) { return *word; }
__device__ u32 last(const u32* words, int n) {
  u32 copy[2];
  for (int i = 0; i < n; i++) copy[i] = words[i];
  return copy[n - 1];
}
struct Held { u32& value; };"""
# Each kernel swaps `d[0]` and `d[1]`. It loads its first guesses from `from`, which is either `d` or two other words.
CHECKED = {
    "vector": "uint2 old = *(uint2*)from; add(d, old.x), add(d + 1, old.y)",
    "scalars": "u32 x = from[0], y = from[1]; atomicCAS(d, x, 1), atomicCAS(d + 1, y, 1)",
    "by_a_function": "u32 x = read(from), y = read(from + 1); add(d, x), add(d + 1, y)",
    "by_a_reference": "u32 x = from[0], y = from[1]; Held a{x}, b{y}; add(d, a.value), add(d + 1, b.value)",
    "floats": "float2 old = *(float2*)from; add(d, *(u32*)&old.x), add(d + 1, *(u32*)&old.y)",
}
# Here the addresses may not be compared. The faulty kernel also uses a load that no swap expects.
UNPAIRED = {
    "after_another_swap": "u32 x = d[0]; atomicCAS(d + 5, 0, 1), add(d, x)",
    "array": "u32 old[2]; for (int i = 0; i < n; i++) old[i] = d[i]; for (int i = 0; i < n; i++) add(d + i, old[i])",
    "chosen": "u32 x = d[0], y = d[1]; for (int i = 0; i < n; i++) atomicCAS(d + i, i ? y : x, 1)",
    "filled": "u32 old[2] = {}; for (int i = 0; i < n; i++) old[i] = d[i]; add(d, old[0]), add(d + 1, old[1])",
}
# The faulty kernel's other load shares only a function or the stack with the load that the swap expects.
NEARBY = {
    "one_function": "atomicAdd(d + 2, 1), atomicCAS(d, fetch(d), 1), d[6 + threadIdx.x] = fetch(d + 4 - at)",
    "beside_an_array": "u32 x = d[0], y = last(d + 4 - at, n); add(d, x), d[6 + threadIdx.x] = y",
    "beside_an_expected_array": "u32 old[2], y[1] = {d[4 - at]}; for (int i = 0; i < n; i++) old[i] = d[i];"
    "add(d + 1, old[n - 1]), d[6 + threadIdx.x] = y[0]",
}
BODIES = CHECKED | NEARBY
BODIES |= {name: f"{body}; if (from != d) d[6 + threadIdx.x] = *from" for name, body in UNPAIRED.items()}


@functools.cache
def kernels(arch, *options):
    texts = (
        f"""__global__ void {name}(u32* d, int at, int n) {{
          u32* from = d + at;
          {body};
          atomicAdd(d + 2, 1), atomicAdd(d + 3, 1);
        }}"""
        for name, body in BODIES.items()
    )
    return warplens.loads("\n".join([HELPERS, *texts]), arch, options=options)


@pytest.mark.parametrize("build", [("sm_90",), ("sm_90", "-G"), ("sm_75", "-G"), ("sm_120", "-G")], ids=" ".join)
@pytest.mark.parametrize("name", BODIES)
def test_only_the_load_of_the_swapped_word_is_excused(name, build):
    def kinds(at):
        return {each.kind for each in kernels(*build)[name].check(1, 2, [np.zeros(8, np.uint32), at, 2])}

    assert (kinds(0), kinds(2)) == (set(), {"race"})
