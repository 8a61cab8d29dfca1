"""The CUDA driver."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from argus.model.errors import ArgusError


class CudaError(ArgusError):
    pass


def api() -> Any:
    from cuda.bindings import driver

    return driver


def call(name: str, *arguments: Any) -> Any:
    """Calls the driver, and returns what it gives beside its status."""
    status, *results = getattr(api(), name)(*arguments)
    if status != api().CUresult.CUDA_SUCCESS:
        raise CudaError(f"{name} failed with {status.name}")
    return results[0] if len(results) == 1 else results


def ensure_context(device: int) -> None:
    """A thread that has made no CUDA call yet has no context."""
    if not int(call("cuCtxGetCurrent")):
        call("cuCtxSetCurrent", call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", device)))


def is_capturing(stream: int) -> bool:
    return bool(int(call("cuStreamIsCapturing", stream)))


@dataclass(frozen=True)
class Gpu:
    name: str
    sm: int
    driver: str
    sms: int


def describe(device: int) -> Gpu:
    attributes = api().CUdevice_attribute
    handle = call("cuDeviceGet", device)
    major = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle)
    minor = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle)
    sms = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, handle)
    version = call("cuDriverGetVersion")
    name = call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode()
    return Gpu(name, major * 10 + minor, f"{version // 1000}.{version % 1000 // 10}", sms)


def gpus() -> list[Gpu]:
    """The GPUs that this process can use. Raises, with the cause, if there are none."""
    try:
        call("cuInit", 0)
        found = [describe(device) for device in range(call("cuDeviceGetCount"))]
    except CudaError as error:
        cause = str(error)
    except Exception:  # cuda-bindings has raised several kinds for a missing library
        cause = "the NVIDIA driver's library, libcuda, could not be loaded"
    else:
        if found:
            return found
        cause = "the driver lists no device"
    raise ArgusError(
        f"no GPU: {cause}. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES. "
        "`argus inspect`, `argus plan FILE`, `argus report` and `argus demo` work without one."
    )
