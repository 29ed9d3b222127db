"""The Metropolis loop compiled for CUDA, with a warp of threads for each replica."""

import warnings
from typing import Any

import numpy as np
from numba import cuda, float64

from matexplore.thermo.engine.metropolis import sampler

WARP = 32


@cuda.jit(device=True)
def _wait() -> None:
    cuda.syncthreads()


@cuda.jit(device=True)
def _total(part: float) -> float:
    parts = cuda.shared.array(WARP, float64)
    total = 0.0
    parts[cuda.threadIdx.x] = part
    cuda.syncthreads()
    for lane in range(WARP):
        total += parts[lane]
    return total


_together = sampler(WARP, _total, _wait)


@cuda.jit
def on_cuda(tables: Any, moves: Any, ensemble: Any, state: Any, series: Any, steps: int) -> None:
    _together(cuda.blockIdx.x, cuda.threadIdx.x, tables, moves, ensemble, state, series, steps)


@cuda.jit
def _nothing() -> None:
    pass


class GpuKernel:
    """One GPU. Making it raises if numba cannot compile for it."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._launch(_nothing, 1)

    def sent(self, array: np.ndarray) -> Any:
        with cuda.gpus[self._index]:
            return cuda.to_device(array)

    def fetched(self, array: Any) -> Any:
        with cuda.gpus[self._index]:
            return array.copy_to_host()

    def run(
        self, tables: Any, moves: Any, ensemble: Any, state: Any, series: np.ndarray, steps: int
    ) -> Any:
        """What `on_cpu` writes into `series`."""
        found = self.sent(series)
        self._launch(on_cuda, len(series), tables, moves, ensemble, state, found, steps)
        return self.fetched(found)

    def _launch(self, kernel: Any, blocks: int, *given: Any) -> None:
        with cuda.gpus[self._index], warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Grid size")  # few replicas are the user's choice
            kernel[blocks, WARP](*given)
