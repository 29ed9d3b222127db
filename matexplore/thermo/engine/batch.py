"""The quicker kernel for a batch of chains."""

import numpy as np

from matexplore.devices import Device
from matexplore.thermo.engine.chains import Chains, System, gpu_for
from matexplore.thermo.engine.lockstep import Lockstep
from matexplore.thermo.engine.moves import Moves
from matexplore.thermo.engine.sites import Labels

# The vector kernel does as much for any number of chains as the other does for so many, with few
# terms and with many. Its steps are slower, but it takes the sites in turn and has hops.
_BREAK_EVEN_FEW_TERMS = 0.5
_BREAK_EVEN_MANY_TERMS = 5
_HALFWAY_TERMS = 200


def has_vector_kernel(moves: Moves, device: Device) -> bool:
    """Whether a batch can use `Lockstep`, which it does only for flips on the CPU."""
    return moves.are_flips and not gpu_for(device)


def batch_of(
    system: System,
    moves: Moves,
    labels: Labels,
    *,
    rng: np.random.Generator,
    device: Device = None,
) -> Chains | Lockstep:
    """Chains that begin at labels: (replicas, sites)."""
    seeds = rng.integers(1 << 63, size=len(labels))
    shared = int(rng.integers(1 << 63))
    if len(labels) > _break_even(system) and has_vector_kernel(moves, device):
        chains = Lockstep(system, moves, labels, seeds=seeds, shared=shared)
        if chains.compiles():
            return chains
    return Chains(system, moves, labels, seeds=seeds, device=device)


def _break_even(system: System) -> float:
    """The number of chains from which the vector kernel is the quicker."""
    weight = system.term_count / (system.term_count + _HALFWAY_TERMS)
    return _BREAK_EVEN_FEW_TERMS + weight * (_BREAK_EVEN_MANY_TERMS - _BREAK_EVEN_FEW_TERMS)
