// Why does a carry vanish between two asm statements? Both kernels add numbers of two words and keep the high word.
__global__ void split(unsigned* high, const uint2* a, const uint2* b) {
  unsigned low;
  asm("add.cc.u32 %0, %1, %2;" : "=r"(low) : "r"(a->x), "r"(b->x));
  asm("addc.u32 %0, %1, %2;" : "=r"(*high) : "r"(a->y), "r"(b->y));
}

__global__ void joined(unsigned* high, const uint2* a, const uint2* b) {
  unsigned low;
  asm("add.cc.u32 %0, %2, %3; addc.u32 %1, %4, %5;"
      : "=&r"(low), "=r"(*high)
      : "r"(a->x), "r"(b->x), "r"(a->y), "r"(b->y));
}
