"""The quicker kernel for a batch of chains."""

import numpy as np

from matexplore.devices import Device
from matexplore.thermo.engine.chains import Chains, System, card_for
from matexplore.thermo.engine.lockstep import Lockstep
from matexplore.thermo.engine.moves import Moves
from matexplore.thermo.engine.sites import Labels

# The vector kernel does as much for any number of chains as the other does for so many, with few
# terms and with many. Its steps are slower, but it takes the sites in turn and has hops.
_CHEAP_STEP = 0.5
_DEAR_STEP = 5
_HALFWAY_TERMS = 200


def has_vector_kernel(moves: Moves, device: Device) -> bool:
    """It makes flips on the CPU."""
    return bool((moves.sizes == 1).all()) and not card_for(device)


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
    dearness = system.term_count / (system.term_count + _HALFWAY_TERMS)
    step = _CHEAP_STEP + dearness * (_DEAR_STEP - _CHEAP_STEP)
    if len(labels) > step and has_vector_kernel(moves, device):
        chains = Lockstep(system, moves, labels, seeds=seeds, shared=shared)
        if chains.compiles():
            return chains
    return Chains(system, moves, labels, seeds=seeds, device=device)
