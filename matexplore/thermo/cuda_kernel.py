"""The Metropolis loop compiled for CUDA, with a thread for each replica."""

from typing import Any

from numba import cuda

from matexplore.thermo.metropolis import advance


@cuda.jit(cache=True)
def on_cuda(tables: Any, moves: Any, ensemble: Any, state: Any, series: Any, steps: int) -> None:
    r = cuda.grid(1)
    if r < series.shape[0]:
        advance(r, tables, moves, ensemble, state, series, steps)
