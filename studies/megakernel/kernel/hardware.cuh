// All that is particular to the GPU. The tests put a stand-in for the CPU in its place.
#pragma once
#include <cstdint>

#define DEVICE __device__ __forceinline__

DEVICE int thread() { return threadIdx.x; }
DEVICE int cta() { return blockIdx.x; }
DEVICE long long now() { return clock64(); }
DEVICE void give_up() { __trap(); }
DEVICE float shuffled(float value, int lanes) { return __shfl_xor_sync(~0u, value, lanes); }
// The same for all lanes, in a way that the compiler can see.
DEVICE int uniform(int value) { return __shfl_sync(~0u, value, 0); }
DEVICE bool in_any_lane(bool holds) { return __any_sync(~0u, holds); }
DEVICE void sync_warp() { __syncwarp(); }
DEVICE void sync_cta() { __syncthreads(); }
DEVICE void sync_workers() { asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory"); }

DEVICE void* shared_memory() {
  extern __shared__ __align__(128) unsigned char bytes[];
  return bytes;
}

// For what is read once in a launch.
DEVICE uint4 load_once(const uint4* at) { return __ldcs(at); }

DEVICE uint4 load_relaxed(const uint4* at) {
  uint4 q;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(q.x), "=r"(q.y), "=r"(q.z), "=r"(q.w) : "l"(at) : "memory");
  return q;
}

DEVICE void store_relaxed(unsigned* at, unsigned word) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(at), "r"(word) : "memory");
}

DEVICE unsigned load_acquire(const unsigned* at) {
  unsigned word;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(at) : "memory");
  return word;
}

DEVICE void count_release(unsigned* at) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(at) : "memory");
}

DEVICE unsigned in_shared(const void* at) { return __cvta_generic_to_shared(at); }

DEVICE void barrier_init(uint64_t* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(in_shared(barrier)), "r"(arrivals) : "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

DEVICE void barrier_arrive(uint64_t* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(in_shared(barrier)) : "memory");
}

DEVICE bool barrier_passed(uint64_t* barrier, unsigned parity) {
  unsigned passed;
  asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
               : "=r"(passed) : "r"(in_shared(barrier)), "r"(parity) : "memory");
  return passed;
}

// Arrives at `filled` once the bytes are there. They are the first to leave L2, since nothing reads them again.
DEVICE void copy_in_bulk(void* to, const void* from, unsigned bytes, uint64_t* filled) {
  asm volatile(
      "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], policy; }"
      ::"r"(in_shared(to)), "l"(from), "r"(bytes), "r"(in_shared(filled)) : "memory");
}

// A cooperative launch fails unless all its CTAs fit at once. Returns null, or what went wrong.
template <class Arguments>
static const char* launch(void (*kernel)(Arguments), int threads, int shared_bytes, void* stream, Arguments arguments) {
  static cudaError_t allowed = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  void* pointers[] = {&arguments};
  cudaError_t error = allowed ? allowed : cudaLaunchCooperativeKernel(kernel, CTAS, threads, pointers, shared_bytes,
                                                                      static_cast<cudaStream_t>(stream));
  return error ? cudaGetErrorString(error) : nullptr;
}
