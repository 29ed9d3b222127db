"""How far the uncertainty of the ECIs moves the ends of a binary's tie lines."""

from collections.abc import Mapping

import numpy as np

from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.diagram.boundaries import Boundary
from matexplore.thermo.free_energies.sampler import Batch, Run, Sampler

_SNAPSHOTS = 24
_NARROWEST = 0.005  # in x: a tie line counts as at least so wide


def eci_errors(
    sampler: Sampler, ties: Mapping[Boundary, float], root: Floats
) -> dict[Boundary, list[float]]:
    """The error that the ECIs give each end of each tie line.

    `ties` has the beta of each. root: (clusters, any) is a root of the ECIs' covariance.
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
        low_means, low_slopes = np.array(next(results))
        high_means, high_slopes = np.array(next(results))
        tilt = (high_means - low_means) / max(float(np.ptp(tie.x)), _NARROWEST)
        errors[tie] = [
            float(beta * state.susceptibility[0, 0] * np.linalg.norm((tilt - slope) @ root))
            for state, slope in zip(tie.states, (low_slopes, high_slopes), strict=True)
        ]
    return errors


def _correlations(batch: Batch) -> list[list[list[float]]]:
    """(runs, 2, clusters): the means of each run's correlations, and their slopes against x."""
    chains = batch.started(np.random.default_rng(batch.seed))
    batch.sampled(chains, batch.sweeps // 4)
    x = []
    labels = []
    snapshot_sweeps = max(batch.sweeps // (2 * _SNAPSHOTS), 1)
    for _ in range(_SNAPSHOTS):
        series = batch.sampled(chains, snapshot_sweeps)
        x.append(series[:, -1, 0])
        labels.append(chains.labels)
    results = []
    for run_x, run_labels in zip(np.transpose(x), np.swapaxes(labels, 0, 1), strict=True):
        correlations = batch.cell.system.correlations(run_labels)
        centered = run_x - run_x.mean()
        slope = centered @ correlations / max(centered @ centered, 1e-18)
        results.append([correlations.mean(0).tolist(), slope.tolist()])
    return results
