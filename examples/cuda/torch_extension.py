"""A PyTorch extension with a marked kernel: `argus run -- python torch_extension.py`."""

import ctypes
from pathlib import Path

import torch
from torch.utils.cpp_extension import load

import argus
from argus.cli.include_dir import FOLDER

ROWS, COLUMNS, LAUNCHES = 8192, 4096, 6


def build():
    source = Path(__file__).with_name("rms_norm.cu")
    # PyTorch turns off bfloat16's conversions, which the kernel uses.
    flags = ["-O3", "-lineinfo", f"-I{FOLDER}", "-U__CUDA_NO_BFLOAT16_CONVERSIONS__"]
    launch = ctypes.CDLL(load("argus_rms_norm", [str(source)], extra_cuda_cflags=flags, is_python_module=False))
    launch = launch.launch_rms_norm
    launch.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int] * 2 + [ctypes.c_void_p]
    return launch


def main():
    launch = build()
    torch.manual_seed(0)
    x = torch.randn(ROWS, COLUMNS, device="cuda", dtype=torch.bfloat16)
    weight, y = torch.randn_like(x[0]), torch.empty_like(x)
    for _ in range(LAUNCHES):
        with argus.region("forward"):
            launch(x.data_ptr(), weight.data_ptr(), y.data_ptr(), *x.shape, torch.cuda.current_stream().cuda_stream)
    expected = torch.nn.functional.rms_norm(x.float(), (COLUMNS,), weight.float(), eps=1e-6)
    torch.testing.assert_close(y, expected.bfloat16())
    print("rms_norm: matches PyTorch")


if __name__ == "__main__":
    main()
