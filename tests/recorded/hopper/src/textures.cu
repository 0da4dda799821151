// Texture and surface objects. A texture's result is always taken as four words.
typedef unsigned long long Handle;
#define T const int t = blockIdx.x * blockDim.x + threadIdx.x
extern "C" __global__ void fetch(Handle texture, const int* places, float4* out) { T; out[t] = tex1Dfetch<float4>(texture, places[t]); }
extern "C" __global__ void sample_1d(Handle texture, const float2* places, float4* out) { T; out[t] = tex1D<float4>(texture, places[t].x); }
extern "C" __global__ void sample_2d(Handle texture, const float2* places, float4* out) { T; out[t] = tex2D<float4>(texture, places[t].x, places[t].y); }
extern "C" __global__ void sample_first(Handle texture, const float2* places, float* out) { T; out[t] = tex2D<float>(texture, places[t].x, places[t].y); }
extern "C" __global__ void sample_parts(Handle texture, const float2* places, float4* out) {
  T;
  const float4 a = tex2D<float4>(texture, places[t].x, places[t].y), b = tex2D<float4>(texture, places[t].y, places[t].x);
  out[t] = {a.y, a.w, b.x + b.y, b.w};
}
extern "C" __global__ void surface_2d(Handle from, Handle to, uint4* out) {
  T;
  const int x = t % 16 - 2, y = t / 16 - 2;
  const uint2 wide = surf2Dread<uint2>(from, 8 * x, y, cudaBoundaryModeZero);
  out[t] = {wide.x, wide.y, surf2Dread<unsigned>(from, 4 * x, y, cudaBoundaryModeClamp), surf2Dread<unsigned char>(from, x, y, cudaBoundaryModeZero)};
  surf2Dwrite(t, to, 4 * x, y, cudaBoundaryModeZero);
}
extern "C" __global__ void surface_1d(Handle from, Handle to, uint4* out) {
  T;
  out[t] = surf1Dread<uint4>(from, 16 * (t % 4));
  if (t < 20) surf1Dwrite((short)t, to, 2 * t);
}
