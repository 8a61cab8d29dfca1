// Kernels in which an opcode, or an address's offset, shows each instruction's true region.
#include <argus.cuh>

__device__ __forceinline__ float square(float x) { return x * x + __sinf(x); }
__device__ __noinline__ float outlined(float x) {
  ARGUS_REGION("inside") return __log2f(x);
}

template <int OFFSET>
__device__ __forceinline__ float fetch(const float* p) {
  ARGUS_REGION("fetch") return p[threadIdx.x + OFFSET];
}

extern "C" __global__ void opcodes(float* p, int n) {
  float x, y;
  auto root = [](float value) {
    return rsqrtf(value);
  };
  ARGUS_REGION("a") {
    x = __cosf(fetch<1>(p));
  }
  ARGUS_BEGIN("b");
  y = root(fetch<2>(p));
  ARGUS_END("b");
  ARGUS_REGION("call") x += outlined(y);
  ARGUS_REGION("divide") x /= y;
  p[n] = x;
}

extern "C" __global__ void interleaved(float* p) {
  float a, b;
  ARGUS_REGION("a") a = square(p[threadIdx.x + 1]) + __shfl_xor_sync(~0u, p[threadIdx.x], 1);
  ARGUS_REGION("b") b = square(p[threadIdx.x + 2]) + __shfl_xor_sync(~0u, p[threadIdx.x], 2);
  p[threadIdx.x] = a * b;
}

__device__ __forceinline__ float inner(const float* p, float s) {
  float factor = __sinf(s);
  return *p * factor;
}
__device__ __forceinline__ float outer(const float* p, float s) {
  return inner(p, s);
}

// The sines are hoisted, and nvcc's line table then gives all six loads to "b".
extern "C" __global__ void unrolled(float* p, float s, float t) {
  float a = 0, b = 0;
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    ARGUS_REGION("a") a += outer(p + 0x40 + i, s);
    ARGUS_REGION("b") b += outer(p + 0x80 + i, t);
  }
  p[0] = a * b;
}

#define PRODUCT(N, ...) "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.f16.f16 " __VA_ARGS__ ", 1, 1, 1, 0, 0;"
__device__ __forceinline__ void product(float (&d)[4], unsigned long long a, unsigned long long b) {
  asm volatile(PRODUCT(8, "{%0, %1, %2, %3}, %4, %5") : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(a), "l"(b));
}

extern "C" __global__ void tensor(float* p, unsigned long long a, unsigned long long b) {
  float d[4] = {};
  asm volatile("wgmma.fence.sync.aligned;");
  ARGUS_REGION("first") product(d, a, b);
  asm volatile("wgmma.commit_group.sync.aligned;");
  ARGUS_REGION("wait") asm volatile("wgmma.wait_group.sync.aligned 0;");
  ARGUS_REGION("scale") d[0] = __sinf(d[0]);
  asm volatile("wgmma.fence.sync.aligned;");
  ARGUS_REGION("second") product(d, b, a);
  asm volatile("wgmma.commit_group.sync.aligned;");
  ARGUS_REGION("wait") asm volatile("wgmma.wait_group.sync.aligned 0;");
  p[threadIdx.x] = d[0] + d[1] + d[2] + d[3];
}

extern "C" __global__ void bare(float* p, int n) {
  for (int i = 0; i < n; ++i) {
#pragma unroll 1
    for (int j = 0; j < i; ++j) {
      p[j] = __cosf(p[j]);
    }
    p[i] = __sinf(p[i]);
  }
}

// As CUTLASS does it: the warp group's index decides the role.
extern "C" __global__ void __launch_bounds__(384, 1) specialised(float* p) {
  if (__shfl_sync(~0u, threadIdx.x / 128, 0) == 0) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    ARGUS_REGION("produce") p[threadIdx.x] = __sinf(p[0]);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    ARGUS_REGION("consume") atomicAdd(p, __cosf(p[1]));
  }
}

extern "C" __global__ void __launch_bounds__(384, 1) chosen_at_run_time(float* p, int group) {
  if (__shfl_sync(~0u, threadIdx.x / 128, 0) == group) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    p[threadIdx.x] = __sinf(p[0]);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    atomicAdd(p, __cosf(p[1]));
  }
}

extern "C" __global__ void trapping(int* p) {
  ARGUS_REGION("store") p[0] = p[1];
  if (p[2]) __trap();
}

extern "C" __global__ void system_atomic(int* p) { atomicAdd_system(p, 1); }
extern "C" __global__ void system_fence(int* p) { p[0] = 1, __threadfence_system(), p[1] = 1; }
extern "C" __global__ void system_acquire(int* p) {
  asm volatile("ld.acquire.sys.s32 %0, [%1];" : "=r"(p[1]) : "l"(p));
}
extern "C" __global__ void system_poll(volatile int* p) {
  while (!p[threadIdx.x]) {}
}
extern "C" __global__ void local_volatile(volatile int* p, int n) {
  for (int i = 0; i < n; ++i) p[0] = p[i];
  __threadfence();
  atomicAdd(const_cast<int*>(p), 1);
}
