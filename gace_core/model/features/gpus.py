"""Shares out a machine's GPUs among the processes that run a text model, one to each."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

# The system frees a lock when its process ends, and the model's memory with it.
_claimed: dict[str, BaseFileLock] = {}


def claim_gpu(assigned: Sequence[str] | None = None) -> str | None:
    """A torch device that no other gace process has. `assigned` are those that Spark allows."""
    if _claimed:
        return next(iter(_claimed))
    for number, address in enumerate(_addresses()):
        if assigned and address not in assigned:
            continue
        name = f"gace-{os.getuid()}-gpu-{address.replace('/', '-')}.lock"
        lock = FileLock(Path(tempfile.gettempdir(), name), thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        _claimed[f"cuda:{number}"] = lock
        return f"cuda:{number}"
    return None


def has_gpu_driver() -> bool:
    """Look for the driver's tool. Asking torch would take seconds, and would start CUDA."""
    return bool(shutil.which("nvidia-smi"))


def _addresses() -> list[str]:
    """Return the machine's name for each GPU that this process sees."""
    if not has_gpu_driver():
        return []
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else list(map(str, range(count)))
