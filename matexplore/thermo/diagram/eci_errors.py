"""How far the uncertainty of the ECIs moves the ends of a binary's tie lines."""

from collections.abc import Mapping

import numpy as np

from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.diagram.boundaries import Boundary
from matexplore.thermo.free_energies.sampler import Batch, Run, Sampler

_SNAPSHOTS = 24


def eci_errors(
    sampler: Sampler, ties: Mapping[Boundary, float], root: Floats
) -> dict[Boundary, list[float]]:
    """`ties` has the beta of each. root: (clusters, any) is a root of the ECIs' covariance.

    A change of the ECIs adds its product with a state's correlations to that state's free energy.
    That tilts the common tangent, and each phase's own slope, and an end moves by the difference.
    """
    runs = [
        Run(state.occupations, beta, state.field, level=0)
        for tie, beta in ties.items()
        for state in tie.states
    ]
    results = iter(sampler.results(_correlations, runs))
    errors = {}
    for tie, beta in ties.items():
        (one, one_slope), (other, other_slope) = (np.array(next(results)) for _ in tie.states)
        tilt = (other - one) / max(float(np.ptp(tie.x)), 0.005)
        errors[tie] = [
            float(beta * state.response[0, 0] * np.linalg.norm((tilt - slope) @ root))
            for state, slope in zip(tie.states, (one_slope, other_slope), strict=True)
        ]
    return errors


def _correlations(batch: Batch) -> list[list[list[float]]]:
    """(runs, 2, clusters): their means, and their slopes against x."""
    chains = batch.started(np.random.default_rng(batch.seed))
    batch.sampled(chains, batch.sweeps // 4)
    x = []
    labels = []
    for _ in range(_SNAPSHOTS):
        x.append(batch.sampled(chains, max(batch.sweeps // (2 * _SNAPSHOTS), 1))[:, -1, 0])
        labels.append(chains.labels)
    found = []
    for own_x, own_labels in zip(np.transpose(x), np.swapaxes(labels, 0, 1), strict=True):
        correlations = batch.cell.system.correlations(own_labels)
        centered = own_x - own_x.mean()
        slope = centered @ correlations / max(centered @ centered, 1e-18)
        found.append([correlations.mean(0).tolist(), slope.tolist()])
    return found
