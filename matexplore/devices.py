"""Choosing where tensors live."""

import torch

from matexplore.errors import InputError

Device = str | torch.device | None


def resolve_device(device: Device) -> torch.device:
    """`None` means CUDA where there is one, and otherwise the CPU."""
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if ("cuda:0" if str(device) == "cuda" else str(device)) not in present:
        raise InputError(f"the device {str(device)!r} is not available; use {' or '.join(present)}")
    return torch.device(device)
