"""From a training set to an expansion: the choice of clusters, the fit, and its test."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from matexplore.devices import Device
from matexplore.errors import InputError, UnresolvedError
from matexplore.expansion.clusters.cutoffs import cutoff_ladder
from matexplore.expansion.clusters.space import ClusterSpace
from matexplore.expansion.fit import FitProcedure
from matexplore.expansion.fitter import Fitter
from matexplore.expansion.hull import above_hull
from matexplore.expansion.inversion import Fit
from matexplore.expansion.inversion.nested import fold_masks
from matexplore.expansion.inversion.options import check_size
from matexplore.expansion.lattice.parent import ParentLattice
from matexplore.expansion.model_file import FitRecord
from matexplore.expansion.training_set import TrainingSet

log = logging.getLogger(__name__)

NINETY_PERCENT = 1.645  # standard deviations
_ENOUGH_TO_CALIBRATE = 20


class Cheap(NamedTuple):
    """A cheaper method's expansion, on the lattice of the one to fit. eci: (clusters,)"""

    space: ClusterSpace
    eci: Tensor


def cheap_ecis(space: ClusterSpace, fit: Fit, lattice: ParentLattice, method: str) -> Cheap:
    theirs = space.lattice
    is_same = theirs.species == lattice.species and np.allclose(theirs.positions, lattice.positions)
    if not (is_same and np.allclose(theirs.cell, lattice.cell, atol=1e-4)):
        raise InputError("the prior is on another lattice; fit both with the same one")
    if method != "bayes":
        raise InputError(f"only bayes takes a prior, and not {method}")
    return Cheap(replace(space, lattice=lattice), fit.eci)


def trained(
    examples: TrainingSet,
    clusters: ClusterSpace | ParentLattice,
    record: FitRecord,
    *,
    select: str | None = None,
    noise: float | None = None,
    ewald: bool = False,
    cheap: Cheap | None = None,
    seed: int = 0,
    device: Device = None,
) -> tuple[ClusterSpace, Fit, FitRecord]:
    """`record` says how to fit, and comes back with how it went. `examples` get their held-out
    predictions.
    """
    distinct = examples.distinct
    generator = torch.Generator("cpu").manual_seed(seed % 2**64)
    rows = np.arange(len(distinct.orderings))
    space, ladder = _clusters(clusters, len(rows), cheap)
    space = space.with_ewald() if ewald else space
    check_size(record.method, record.rule, len(rows), len(space))
    eci = cheap and torch.nn.functional.pad(cheap.eci, (0, len(space) - len(cheap.eci)))
    record = replace(record, folds=min(record.folds, len(rows)), mixing=bool(examples.references))
    record = replace(record, cheap_eci=None if eci is None else eci.tolist())
    procedure = FitProcedure(space, generator, record.method, select, noise, ladder)
    fitter = fitter_of(distinct, procedure, record, device)
    X, y = fitter.weighted(rows)
    cutoffs = fitter.procedure.choose(X, y)
    result = fitter.procedure.solve(X, y, columns := procedure.columns(cutoffs))
    columns = procedure.columns(None) if cheap else columns
    result = fitter.finished(result, rows, columns)
    record = replace(record, chosen_cutoffs=cutoffs)
    if record.keeps_hull:
        values = np.c_[distinct.values, fitter.X[:, columns] @ result.eci]
        if count := np.not_equal(*(above_hull(distinct.shares, values) == 0).T).sum():
            log.warning(
                "these clusters cannot put %d structures on their side of the hull; use more", count
            )
    try:
        if record.folds:
            record = _tested(fitter, examples, record, generator)
    except (InputError, UnresolvedError) as error:
        log.warning("the error is unknown, since a fold cannot be fitted: %s", error)
    return space.take(columns), result.widened(record.widening), record


def fitter_of(
    distinct: TrainingSet, procedure: FitProcedure, record: FitRecord, device: Device
) -> Fitter:
    """`procedure` gives the clusters and the method, and `record` all else."""
    X = procedure.space.correlations(distinct.orderings, device=device).cpu()
    zeros = distinct.references.orderings if distinct.references else ()
    cheap = None if record.cheap_eci is None else X.new_tensor(record.cheap_eci)
    procedure = replace(
        procedure, mixing=record.mixing, references=zeros, cheap=cheap, device=device
    )
    options = distinct.shares, distinct.weights, record.hull_weight, record.keeps_hull
    return Fitter(procedure, X, X.new_tensor(distinct.values), *options)


def _clusters(
    given: ClusterSpace | ParentLattice, structures: int, cheap: Cheap | None
) -> tuple[ClusterSpace, list[list[float]]]:
    """The space to work in, and the sets of cutoffs within it to choose among."""
    if not isinstance(given, ClusterSpace):
        ladder = cutoff_ladder(given, structures)
    elif cheap:
        orders = range(2, len(given.blocks))
        ladder = [[float(given.diameters[given.orders == n].max(initial=0)) + 1e-3 for n in orders]]
    else:
        return given, []
    if cheap:
        return cheap.space, [rung + [0.0] * len(cheap.space.blocks) for rung in ladder]
    assert isinstance(given, ParentLattice)
    return ClusterSpace.within(given, ladder[-1]), ladder


def _tested(
    fitter: Fitter, examples: TrainingSet, record: FitRecord, generator: torch.Generator
) -> FitRecord:
    masks = [mask.numpy() for mask in fold_masks(fitter.X, record.folds, generator)]
    splits = [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]
    order = np.concatenate([held for _, held in splits]).argsort()
    mean, sd = (part[order] for part in fitter.held_out(splits))
    examples.table["held_out"], examples.table["held_out_sd"] = (
        t.numpy()[examples.kinds] for t in (mean, sd)
    )
    errors = mean - fitter.y
    coverage = float((errors.abs() <= NINETY_PERCENT * sd).double().mean())
    return replace(
        record,
        rmse=float(errors.square().mean().sqrt()),
        coverage=coverage,
        widening=widening(errors, sd),
    )


def widening(errors: Tensor, sd: Tensor) -> float:
    """The least factor on sd: (structures,) that puts 90% of errors inside their intervals."""
    if len(errors) < _ENOUGH_TO_CALIBRATE:
        return 1.0
    scores = (errors.abs() / sd).nan_to_num(nan=0, posinf=0)  # an exact fit has no width to scale
    return max(float(scores.quantile(0.9)) / NINETY_PERCENT, 1.0)
