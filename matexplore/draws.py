"""Random numbers from a generator that may live on another device than the data."""

import torch
from torch import Tensor

from matexplore.devices import upload


def normal(shape: tuple[int, ...], like: Tensor, generator: torch.Generator) -> Tensor:
    drawn = torch.randn(shape, generator=generator, dtype=like.dtype, device=generator.device)
    return upload(drawn, like.device)


def uniform(shape: tuple[int, ...], like: Tensor, generator: torch.Generator) -> Tensor:
    drawn = torch.rand(shape, generator=generator, dtype=like.dtype, device=generator.device)
    return upload(drawn, like.device)
