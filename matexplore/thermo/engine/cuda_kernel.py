"""The Metropolis loop compiled for CUDA, with a warp of threads for each replica."""

import warnings
from typing import Any

import numpy as np
from numba import cuda, float64

from matexplore.thermo.engine.metropolis import metropolis_loop

WARP = 32


@cuda.jit(device=True)
def _wait() -> None:
    cuda.syncthreads()


@cuda.jit(device=True)
def _total(part: float) -> float:
    """The sum of `part` over the threads of a warp."""
    parts = cuda.shared.array(WARP, float64)
    total = 0.0
    parts[cuda.threadIdx.x] = part
    cuda.syncthreads()
    for lane in range(WARP):
        total += parts[lane]
    return total


_advance_on_warp = metropolis_loop(width=WARP, total=_total, wait=_wait)


@cuda.jit
def on_cuda(tables: Any, moves: Any, ensemble: Any, state: Any, series: Any, steps: int) -> None:
    replica = cuda.blockIdx.x
    lane = cuda.threadIdx.x
    _advance_on_warp(replica, lane, tables, moves, ensemble, state, series, steps)


@cuda.jit
def _nothing() -> None:
    pass


class GpuKernel:
    """One GPU. Making it raises if numba cannot compile for it."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._launch(_nothing, blocks=1, arguments=())

    def sent(self, array: np.ndarray) -> Any:
        with cuda.gpus[self._index]:
            return cuda.to_device(array)

    def fetched(self, array: Any) -> Any:
        with cuda.gpus[self._index]:
            return array.copy_to_host()

    def run(
        self, tables: Any, moves: Any, ensemble: Any, state: Any, series: np.ndarray, steps: int
    ) -> Any:
        """Advance every replica, and return what `on_cpu` would write into `series`."""
        gpu_series = self.sent(series)
        arguments = tables, moves, ensemble, state, gpu_series, steps
        self._launch(on_cuda, blocks=len(series), arguments=arguments)
        return self.fetched(gpu_series)

    def _launch(self, kernel: Any, blocks: int, arguments: tuple[Any, ...]) -> None:
        with cuda.gpus[self._index], warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Grid size")  # few replicas are the user's choice
            kernel[blocks, WARP](*arguments)
