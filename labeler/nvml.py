"""The only module that talks to NVML. It runs as a process of its own: see `labeler.probe`."""

import ctypes
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import pynvml

from labeler.errors import MIG_PERMISSIONS, DriverError, LabelerError
from labeler.hardware import Card, Gpus, Slice

T = TypeVar("T")

_DISPLAYS = ("DGX Display", "NVIDIA DGX Display")
_ABSENT = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
_GAP = (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_ERROR_INVALID_ARGUMENT)
_BROKEN = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
_PROFILE_INDICES = range(32)  # more than any driver has; the rest answer "invalid argument"
_FABRIC_COMPLETED = 3
_VGPU_GUEST = 2
# Up to this compute capability, a partition's engines tell its profile. Later cards have variants,
# such as +gfx, that look like the plain profile.
_ENGINES_TELL_UP_TO = 10


def read(timeout: float, with_slices: bool) -> Gpus:
    """Ask about each card in its own thread, so that one that hangs hides no other."""
    count = pynvml.nvmlDeviceGetCount()
    answers: list[Card | str | None] = [f"no answer within {timeout:g}s"] * count

    def ask(index: int) -> None:
        try:
            answers[index] = _card(pynvml.nvmlDeviceGetHandleByIndex(index), with_slices)
        except pynvml.NVMLError_NoPermission as error:
            answers[index] = f"{error} (to read MIG partitions, {MIG_PERMISSIONS})"
        except (pynvml.NVMLError, UnicodeError) as error:
            answers[index] = str(error)

    driver, cuda = pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlSystemGetCudaDriverVersion()
    threads = [threading.Thread(target=ask, args=(index,), daemon=True) for index in range(count)]
    deadline = time.monotonic() + timeout
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    final = list(answers)
    return Gpus(
        driver,
        cuda,
        cards=tuple(answer for answer in final if isinstance(answer, Card)),
        lost=tuple((index, why) for index, why in enumerate(final) if isinstance(why, str)),
    )


def _card(handle: Any, with_slices: bool) -> Card | None:
    name = pynvml.nvmlDeviceGetName(handle)
    if name in _DISPLAYS:
        return None
    mig = _unless(_ABSENT, pynvml.nvmlDeviceGetMigMode, handle)
    mig_enabled = mig is not None and mig[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    capability = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    return Card(
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        name=name,
        memory_mib=_optional(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).total >> 20) or None,
        capability=capability,
        bus_id=_optional(lambda: pynvml.nvmlDeviceGetPciInfo(handle).busId),
        mig_capable=mig is not None,
        mig_enabled=mig_enabled,
        slices=_slices(handle, capability[0]) if mig_enabled and with_slices else (),
        clique=_optional(lambda: _clique(handle)),
        vgpu=_optional(lambda: pynvml.nvmlDeviceGetVirtualizationMode(handle) == _VGPU_GUEST),
    )


def _slices(parent: Any, major: int) -> tuple[Slice, ...]:
    handles = (
        _unless(_GAP, pynvml.nvmlDeviceGetMigDeviceHandleByIndex, parent, index)
        for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(parent))
    )
    return tuple(_slice(parent, handle, major) for handle in handles if handle is not None)


def _slice(parent: Any, handle: Any, major: int) -> Slice:
    ask = partial(_profile_index, parent, handle)
    attributes = pynvml.nvmlDeviceGetAttributes(handle)
    return Slice(
        memory_mib=attributes.memorySizeMB,
        gi=attributes.gpuInstanceSliceCount,
        ci=attributes.computeInstanceSliceCount,
        multiprocessors=attributes.multiprocessorCount,
        engines=(
            ("copy", attributes.sharedCopyEngineCount),
            ("decoder", attributes.sharedDecoderCount),
            ("encoder", attributes.sharedEncoderCount),
            ("jpeg", attributes.sharedJpegCount),
            ("ofa", attributes.sharedOfaCount),
        ),
        profile_index=_optional(ask) if major <= _ENGINES_TELL_UP_TO else ask(),
    )


def _profile_index(parent: Any, handle: Any) -> int:
    instance_id = pynvml.nvmlDeviceGetGpuInstanceId(handle)
    instance = pynvml.nvmlDeviceGetGpuInstanceById(parent, instance_id)
    wanted = pynvml.nvmlGpuInstanceGetInfo(instance).profileId
    for index in _PROFILE_INDICES:
        profile = _unless(
            _ABSENT + _GAP, pynvml.nvmlDeviceGetGpuInstanceProfileInfo, parent, index, 1
        )
        if profile is not None and profile.id == wanted:
            return index
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)


def _clique(handle: Any) -> tuple[bytes, int] | None:
    fabric = pynvml.c_nvmlGpuFabricInfo_t()
    pynvml.nvmlDeviceGetGpuFabricInfo(handle, ctypes.byref(fabric))
    cluster = bytes(fabric.clusterUuid)
    joined = fabric.state == _FABRIC_COMPLETED and fabric.status == 0 and any(cluster)
    return (cluster, fabric.cliqueId) if joined else None


def _unless(codes: tuple[int, ...], call: Callable[..., T], *arguments: object) -> T | None:
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        if error.value in codes:
            return None
        raise


def _optional(call: Callable[[], T]) -> T | None:
    """Ask for a fact that a working card may be unable to give."""
    try:
        return call()
    except pynvml.NVMLError as error:
        if error.value in _BROKEN:
            raise
        return None


def _answer(timeout: float, with_slices: bool) -> Gpus | LabelerError:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return DriverError(
            f"cannot start NVML: {error}. Check that the NVIDIA driver is loaded, and that the "
            "NVIDIA container runtime gives this process libnvidia-ml.so.1"
        )
    try:
        return read(timeout, with_slices)
    except pynvml.NVMLError as error:
        return LabelerError(f"NVML cannot describe the driver or count the GPUs: {error}")


def main(timeout: float, lifetime: float, with_slices: bool) -> None:
    # The alarm ends this process even if its parent was killed while a call hung.
    signal.setitimer(signal.ITIMER_REAL, lifetime)
    # The pipe stays open to the end, so that the parent waits for NVML's release as it reads.
    with os.fdopen(os.dup(1), "wb", closefd=False) as pipe:
        os.dup2(2, 1)  # whatever the library prints stays out of the answer
        pickle.dump(_answer(timeout, with_slices), pipe)
    try:
        if threading.active_count() == 1:
            pynvml.nvmlShutdown()
    finally:
        os._exit(0)


if __name__ == "__main__":
    main(float(sys.argv[1]), float(sys.argv[2]), sys.argv[3] == "slices")
