// Pools, virtual memory, copies in several dimensions, and textures.
#include <vector>
#include "probe.h"
__global__ void store(int* at, int value) { *at = value; }
__global__ void sample(cudaTextureObject_t t, float x, float y, float* out) { *out = tex2D<float>(t, x, y); }
__global__ void sample_level(cudaTextureObject_t t, float level, float* out) { *out = tex2DLod<float>(t, .3f, .3f, level); }
__global__ void sample_layer(cudaTextureObject_t t, float* out) { *out = tex2DLayered<float>(t, 1.5f, 2.5f, 1); }
__global__ void sample_volume(cudaTextureObject_t t, float* out) { *out = tex3D<float>(t, 1.25f, 2.75f, 1.f); }
__global__ void sample_buffer(cudaTextureObject_t t, int i, float* out) { *out = tex1Dfetch<float>(t, i); }
__global__ void paint(cudaSurfaceObject_t s) { surf2Dwrite(99.f, s, 4, 2); }
constexpr size_t MB = 1 << 20;

void pools() {
  cudaMemPool_t pool, standard; cudaMemPoolProps properties = {}; int* p; size_t size = 0;
  properties.allocType = cudaMemAllocationTypePinned; properties.location.type = cudaMemLocationTypeDevice;
  cudaMemPoolCreate(&pool, &properties); cudaDeviceGetDefaultMemPool(&standard, 0);
  auto ask = [&](cudaMemPoolAttr which) { cudaMemPoolGetAttribute(pool, which, &size); return size; };
  cudaMallocFromPoolAsync(&p, 3 * MB, pool, 0); store<<<1, 1>>>(p, 4); V("pool_memory", fetch(p));
  V("pool_used", ask(cudaMemPoolAttrUsedMemCurrent)); V("pool_reserved", ask(cudaMemPoolAttrReservedMemCurrent));
  cudaFreeAsync(p, 0); cudaDeviceSynchronize();
  V("pool_used_after", ask(cudaMemPoolAttrUsedMemCurrent)); V("pool_most_used", ask(cudaMemPoolAttrUsedMemHigh));
  V("pool_reserved_after", ask(cudaMemPoolAttrReservedMemCurrent));
  size = 64 * MB; cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &size);
  cudaMallocFromPoolAsync(&p, MB, pool, 0); cudaFreeAsync(p, 0); cudaDeviceSynchronize();
  V("pool_keeps", ask(cudaMemPoolAttrReservedMemCurrent));
  cudaMemPoolTrimTo(pool, 0); V("pool_trimmed", ask(cudaMemPoolAttrReservedMemCurrent));
  S("pool_destroy_default", cudaMemPoolDestroy(standard)); S("pool_destroy", cudaMemPoolDestroy(pool));
  S("free_async_of_plain", cudaFreeAsync(zeroed<int>(1), 0));
}

void virtual_memory() {
  CUmemAllocationProp properties = {}; CUmemAccessDesc access = {}; CUmemGenericAllocationHandle a, b; CUdeviceptr base;
  size_t unit; unsigned long long flags;
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED; properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  access.location = properties.location; access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  cuMemGetAllocationGranularity(&unit, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM); V("granularity", unit);
  S("create_odd_size", cuMemCreate(&a, 4096, &properties, 0));
  cuMemCreate(&a, unit, &properties, 0); cuMemCreate(&b, 2 * unit, &properties, 0); cuMemAddressReserve(&base, 8 * unit, 0, 0, 0);
  S("map_too_much", cuMemMap(base, 2 * unit, 0, a, 0));
  cuMemMap(base, unit, 0, a, 0); cuMemMap(base + unit, 2 * unit, 0, b, 0); cuMemMap(base + 3 * unit, unit, 0, a, 0);
  S("map_twice", cuMemMap(base, unit, 0, a, 0));
  cuMemGetAccess(&flags, &access.location, base); V("access_at_first", flags);
  S("access_unmapped", cuMemSetAccess(base + 4 * unit, unit, &access, 1));
  S("access", cuMemSetAccess(base, 4 * unit, &access, 1));
  cuMemRelease(a);
  store<<<1, 1>>>((int*)base + 1, 8); V("alias", fetch((int*)(base + 3 * unit) + 1));
  cuMemsetD8(base + unit - 2, 1, 4); V("fill_across_mappings", fetch((int*)(base + unit)));
  S("unmap_part", cuMemUnmap(base + unit, unit));
  S("free_while_mapped", cuMemAddressFree(base, 8 * unit));
  S("unmap", cuMemUnmap(base, 4 * unit)); S("free_range", cuMemAddressFree(base, 8 * unit));
}

void textures() {
  std::vector<float> values(256), back(256);
  for (int i = 0; i < 256; i++) values[i] = i;
  float* out = zeroed<float>(1);
  auto shown = [&] { return 256 * fetch(out); };
  cudaChannelFormatDesc format = cudaCreateChannelDesc<float>(); cudaArray_t array; cudaExtent extent; unsigned flags;
  cudaResourceDesc source = {}; cudaTextureDesc how = {}; cudaTextureObject_t texture; cudaSurfaceObject_t surface;
  auto made = [&] { texture = 0; cudaCreateTextureObject(&texture, &source, &how, 0); return texture; };
  auto upload = [&](cudaArray_t target, cudaExtent size) {
    cudaMemcpy3DParms copy = {}; copy.dstArray = target; copy.extent = size; copy.kind = cudaMemcpyDefault;
    copy.srcPtr = make_cudaPitchedPtr(values.data(), 32, 8, 8); copy.srcPos = make_cudaPos(4, 1, 0);
    cudaMemcpy3D(&copy);
  };
  cudaMallocArray(&array, &format, 5, 4, cudaArraySurfaceLoadStore);
  cudaArrayGetInfo(0, &extent, &flags, array); V("array_info", 1000 * extent.width + 100 * extent.height + 10 * extent.depth + flags);
  S("copy_past_array", cudaMemcpy2DToArray(array, 4, 0, values.data(), 32, 20, 4, cudaMemcpyDefault));
  cudaMemcpy2DToArray(array, 0, 0, values.data(), 32, 20, 4, cudaMemcpyDefault);
  source.res.array.array = array;
  sample<<<1, 1>>>(made(), 7.f, 1.5f, out); V("point_wraps_only_if_normalized", shown());
  how.filterMode = cudaFilterModeLinear; sample<<<1, 1>>>(made(), 1.25f, 2.f, out); V("linear", shown());
  how.normalizedCoords = 1; sample<<<1, 1>>>(made(), 1.3f, -.4f, out); V("wrapped", shown());
  cudaCreateSurfaceObject(&surface, &source); paint<<<1, 1>>>(surface);
  cudaMemcpy2DFromArray(back.data(), 20, array, 0, 2, 20, 1, cudaMemcpyDefault); V("surface", back[0] + back[1]);
  cudaTextureDesc asked; cudaGetTextureObjectTextureDesc(&asked, texture); V("description_back", asked.filterMode);
  S("destroy_texture", cudaDestroyTextureObject(texture));

  how.normalizedCoords = 0;
  cudaMalloc3DArray(&source.res.array.array, &format, {4, 4, 2}); upload(source.res.array.array, {4, 4, 2});
  sample_volume<<<1, 1>>>(made(), out); V("volume", shown());
  cudaMalloc3DArray(&source.res.array.array, &format, {4, 4, 2}, cudaArrayLayered); upload(source.res.array.array, {4, 4, 2});
  sample_layer<<<1, 1>>>(made(), out); V("layer", shown());

  float* rows; size_t pitch;
  cudaMallocPitch(&rows, &pitch, 20, 4); cudaMemcpy2D(rows, pitch, values.data(), 32, 20, 4, cudaMemcpyDefault); V("pitch", pitch);
  source.resType = cudaResourceTypePitch2D; source.res.pitch2D = {rows, format, 5, 4, pitch};
  sample<<<1, 1>>>(made(), 3.f, 2.75f, out); V("pitched", shown());
  how.filterMode = cudaFilterModePoint; source = {cudaResourceTypeLinear}; source.res.linear = {rows, format, 16};
  sample_buffer<<<1, 1>>>(made(), 3, out); V("buffer", shown());
  sample_buffer<<<1, 1>>>(texture, 4, out); V("past_buffer", shown());
  source.res.linear.devPtr = rows + 1; S("misaligned_buffer", cudaCreateTextureObject(&texture, &source, &how, 0));
  source.res.linear.devPtr = rows + 4; S("buffer_at_16", cudaCreateTextureObject(&texture, &source, &how, 0));

  source = {cudaResourceTypeMipmappedArray};
  cudaMallocMipmappedArray(&source.res.mipmap.mipmap, &format, {4, 4, 0}, 9);
  S("level_past_end", cudaGetMipmappedArrayLevel(&array, source.res.mipmap.mipmap, 3));
  for (size_t level = 0; level < 3; level++)
    cudaGetMipmappedArrayLevel(&array, source.res.mipmap.mipmap, level), upload(array, {4u >> level, 4u >> level, 1});
  how.normalizedCoords = 1; how.mipmapFilterMode = cudaFilterModeLinear;
  sample_level<<<1, 1>>>(made(), 1, out); V("levels_clamped_to_0", shown());
  how.maxMipmapLevelClamp = 2; sample_level<<<1, 1>>>(made(), .25f, out); V("between_levels", shown());

  format = cudaCreateChannelDesc<int>(); source = {}; cudaMallocArray(&source.res.array.array, &format, 4, 4);
  how = {}; how.filterMode = cudaFilterModeLinear; S("filtered_integers", cudaCreateTextureObject(&texture, &source, &how, 0));
  how = {}; how.readMode = cudaReadModeNormalizedFloat; S("fractions_of_words", cudaCreateTextureObject(&texture, &source, &how, 0));
  format = cudaCreateChannelDesc(8, 8, 8, 0, cudaChannelFormatKindUnsigned); S("three_channels", cudaMallocArray(&array, &format, 4, 4));
}

int main() {
  setvbuf(stdout, 0, _IOLBF, 0);
  pools();
  virtual_memory();
  textures();
}
