"""How often an instruction of a C++ kernel gets the wrong region. No GPU; needs nvcc.

Random kernels call the same nested helpers from several regions, in loops and branches. Each has a twin in which every
region has helpers of its own. The two compile to the same machine code, and the twin's PTX can't confuse its callers.

python benchmarks/cuda_ownership.py
"""

import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from results_file import write_result

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import native

FIRST_SEED, KERNELS, REGIONS = 100, 60, "abcd"
HELPERS = """
__device__ __forceinline__ float fetch@(const float* p, int i, float s) {
  float f = __sinf(s);
  return p[i] * f;
}
__device__ __forceinline__ float mix@(float x, float s) {
  return fmaf(x, x, s) * __cosf(x);
}
__device__ __forceinline__ float gather@(float* p, int i, float s) {
  return fetch@(p, i, s);
}
__device__ __forceinline__ float spread@(float* p, int i, float s) {
  float x = mix@(s, p[i]);
  for (int lanes = 4; lanes; lanes /= 2)
    x += __shfl_xor_sync(~0u, x, lanes);
  return x;
}
__device__ __forceinline__ float update@(float* p, int i, float s) {
  float x = mix@(gather@(p, i, s), s);
  p[i + 64] = x;
  return x;
}
"""


def body(chance, helpers):
    lines = ["  float a = s, b = t, c = s * t, d = s - t;", "  int i = threadIdx.x;"]
    looped = sorted(chance.sample(range(len(REGIONS) + 1), 2))
    for number, name in enumerate(REGIONS):
        if number == looped[0]:
            unroll, trips = chance.choice([(1, "n"), (2, "n"), (4, "n"), (3, "3")])
            lines += [f"#pragma unroll {unroll}", f"  for (int k = 0; k < {trips}; ++k, i += 128) {{"]
        call = f"{chance.choice(helpers)}{name}@(p{number}, i, {chance.choice(['s', 't', *REGIONS[:number]])})"
        lines += [f"  if (n > {number + 2})"] * (chance.random() < 0.2)
        lines.append(f'    ARGUS_REGION("{name}") {name} {chance.choice(["+=", "*=", "+="])} {call};')
        lines += ["  }"] * (number + 1 == looped[1])
    return "\n".join([*lines, "  if (n != 7)", "    p0[threadIdx.x] = a + b + c + d;"])


def twins(seed):
    chance = random.Random(seed)
    text = body(chance, chance.sample(["fetch", "gather", "spread", "update"], 2))
    head = 'extern "C" __global__ void kernel(float* p0, float* p1, float* p2, float* p3, int n, float s, float t)'
    shared = text
    for name in REGIONS:
        shared = shared.replace(f"{name}@", "")
    own = "".join(HELPERS.replace("@", name) for name in REGIONS)
    return f"{HELPERS.replace('@', '')}{head} {{\n{shared}\n}}\n", f"{own}{head} {{\n{text.replace('@', '')}\n}}\n"


def compare(seed, folder):
    """Counts for the cubin alone and with its PTX, or None if the twins' code differs."""
    shared, own = (native.from_source(folder, text, file=f"{n}.cu") for n, text in enumerate(twins(seed)))
    if shared.kernels["kernel"].code_hash != own.kernels["kernel"].code_hash:
        return None
    truth, counts = own.ownership(with_ptx=True).owners, {"cubin": Counter(), "with_ptx": Counter()}
    for name, counter in counts.items():
        for owner, true in zip(shared.ownership(with_ptx=name == "with_ptx").owners, truth, strict=True):
            if true.method == "inline chain" and len(true.candidates) == 1:
                counter[
                    "wrong"
                    if not owner.may_be(true.region)
                    else "exact"
                    if owner.region == true.region
                    else "ambiguous"
                ] += 1
    return counts


def main():
    with tempfile.TemporaryDirectory() as name:
        outcomes = [counts for seed in range(FIRST_SEED, FIRST_SEED + KERNELS) if (counts := compare(seed, Path(name)))]
    totals = {name: sum((counts[name] for counts in outcomes), Counter()) for name in outcomes[0]}
    result = {name: {kind: total[kind] for kind in ("exact", "ambiguous", "wrong")} for name, total in totals.items()}
    write_result(
        "cuda_ownership", {"kernels": KERNELS, "with_identical_twins": len(outcomes), **result}, (), on_gpu=False
    )


if __name__ == "__main__":
    main()
