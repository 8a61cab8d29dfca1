import shutil

import pytest

from argus.model.errors import ArgusError
from argus.toolchain import cuda, nsight


@pytest.fixture(scope="session", autouse=True)
def hopper():
    try:
        gpu = cuda.gpus()[0]
    except ArgusError:
        pytest.skip("needs a GPU")
    if gpu.sm != 90:
        pytest.skip(f"needs an sm_90 GPU, and this is sm_{gpu.sm}")


@pytest.fixture(scope="session")
def ncu():
    try:
        return nsight.ncu()
    except ArgusError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def sanitizer():
    return shutil.which("compute-sanitizer") or pytest.skip("needs compute-sanitizer on PATH")
