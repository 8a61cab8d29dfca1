"""Records, on a GPU with Nsight Compute, the capture that the tests of `throughput` replay.

python scripts/record_throughput.py
"""

import shutil
import subprocess
import sys

from record_fixtures import NEUTRAL, RECORDED, ROOT, keep, neutral_environment, packed

# Saving and restoring memory takes most of the time, so the copy uses the buffers of the phases before it.
PROGRAM = """import argus, gemm, gluon_softmax, phased, torch
floats, ctas = 1 << 27, torch.cuda.get_device_properties(0).multi_processor_count
a, b, sums = (torch.zeros(size, device="cuda") for size in (2 * floats, floats, ctas))
for method, sync in (("cuts", False), ("samples", True)):
    arrived = torch.zeros(1, dtype=torch.int32, device="cuda")
    with argus.region(method):
        phased.phases[(ctas,)](a, b, a, b, sums, arrived, floats, BLOCK=phased.BLOCK, SYNC=sync, num_warps=16)
gemm.launch(*gemm.make_inputs())
gluon_softmax.launch(*gluon_softmax.make_inputs(rows=4096))
"""
RAW = "sm__inst_executed.sum,sm__ops_path_tensor_src_bf16_dst_fp32.sum,lts__t_sector_hit_rate.pct,branch_inst_executed"


def main():
    environment = neutral_environment()
    shutil.copy(ROOT / "benchmarks/phased.py", NEUTRAL)
    (NEUTRAL / "program.py").write_text(PROGRAM)
    arguments = ["-o", "capture", "--signals", f"throughput,{RAW}", "--", "python", "program.py"]
    subprocess.run([sys.executable, "-m", "argus", "run", *arguments], cwd=NEUTRAL, env=environment, check=True)
    keep(NEUTRAL / "capture", RECORDED / "throughput")
    report = next((NEUTRAL / "capture/raw").glob("*-sampler.ncu-rep")).read_bytes()
    (RECORDED / "samples.ncu-rep.gz").write_bytes(packed(report))


if __name__ == "__main__":
    main()
