"""Code that the compiler keeps once for several arms of a branch."""

from native import from_source

SOURCE = """
    template <bool first> __device__ __forceinline__ void arms(float* x, float* y, bool is_taken) {
      float v = x[threadIdx.x];
      if (first || is_taken) {
        ARGUS_REGION("a") {
          v = v * 3 + x[7];
          y[threadIdx.x] = __sinf(v);
        }
      } else {
        ARGUS_REGION("b") {
          atomicAdd(x + 8, v);
          v = v * v;
          y[threadIdx.x] = __sinf(v);
        }
      }
    }
    __global__ void merged(float* x, float* y) { arms<false>(x, y, x[threadIdx.x + 999] > 0); }
    __global__ void decided(float* x, float* y) { arms<true>(x, y, false); }
    __global__ void hoisted(float* x) {
      float v = x[threadIdx.x];
      if (x[threadIdx.x + 999] > 0) {
        ARGUS_REGION("a") {
          v = __sinf(v);
          x[threadIdx.x] = v;
        }
      } else {
        ARGUS_REGION("b") {
          v = __sinf(v);
          atomicAdd(x + 8, v);
        }
      }
    }
    __global__ void apart(float* x, int* y) {
      if (x[threadIdx.x + 999] > 0) {
        ARGUS_REGION("a") x[threadIdx.x] = x[1];
      } else {
        ARGUS_REGION("b") y[threadIdx.x] = y[1];
      }
    }
    __global__ void roles(float* x, int n) {
      float v = 0;
      if (threadIdx.x < 128) {
        ARGUS_REGION("a") {
    #pragma unroll 1
          for (int k = 0; k < n; ++k)
            x[k] = 1;
        }
      } else {
        ARGUS_REGION("b") {
    #pragma unroll
          for (int i = 0; i < 4; ++i)
            v = __sinf(v + n);
          atomicAdd(x, v);
        }
      }
    }
"""


def test_what_both_arms_do_belongs_to_either(tmp_path):
    module = from_source(tmp_path, SOURCE)
    for with_ptx in (False, True):
        for opcode, owner in {"SIN": "a|b", "STG": "a|b", "FFMA": "a", "RED": "b"}.items():
            assert module.owners_of(opcode, "merged", with_ptx=with_ptx) == [owner]
        assert module.owners_of("SIN", "decided", with_ptx=with_ptx) == ["a"]
        assert module.owners_of("SIN", "hoisted", with_ptx=with_ptx) == ["(unmarked)|a|b"]
        assert sorted(module.owners_of("STG", "apart", with_ptx=with_ptx)) == ["a", "b"]
        # The other arm's loop is unrolled and has no counter, but code in one arm's loop is never merged code.
        assert module.owners_of("ISETP", "roles", with_ptx=with_ptx)[-1] == "a"
