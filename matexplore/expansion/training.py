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
from matexplore.expansion.fitter import Fitter, Split
from matexplore.expansion.hull import above_hull
from matexplore.expansion.inversion import Fit
from matexplore.expansion.inversion.nested import fold_masks
from matexplore.expansion.inversion.options import check_size
from matexplore.expansion.lattice.parent import ParentLattice
from matexplore.expansion.model_file import FitRecord
from matexplore.expansion.training_set import TrainingSet

log = logging.getLogger(__name__)

NINETY_PERCENT = 1.645  # standard deviations
_ENOUGH_TO_CALIBRATE = 20  # held-out errors


class Cheap(NamedTuple):
    """A cheaper method's expansion, on the lattice of the one to fit. eci: (clusters,)"""

    space: ClusterSpace
    eci: Tensor


def cheap_ecis(space: ClusterSpace, fit: Fit, lattice: ParentLattice, method: str) -> Cheap:
    """Check that the expansion `space` and `fit` can be the prior of one on `lattice`."""
    is_same_lattice = (
        space.lattice.species == lattice.species
        and np.allclose(space.lattice.positions, lattice.positions)
        and np.allclose(space.lattice.cell, lattice.cell, atol=1e-4)
    )
    if not is_same_lattice:
        raise InputError("the prior is on another lattice; fit both with the same one")
    if method != "bayes":
        raise InputError(f"only bayes takes a prior, and not {method}")
    return Cheap(replace(space, lattice=lattice), fit.eci)


def train(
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
    """Choose the clusters, fit them and cross-validate the whole.

    `record` says how to fit, and comes back with how it went. The table of `examples` gets their
    held-out predictions.
    """
    distinct = examples.distinct
    generator = torch.Generator("cpu").manual_seed(seed % 2**64)
    rows = np.arange(len(distinct.orderings))
    space, ladder = _space_and_ladder(clusters, len(rows), cheap)
    if ewald:
        space = space.with_ewald()
    check_size(record.method, record.rule, structures=len(rows), clusters=len(space))
    cheap_eci = None
    if cheap:  # with a zero for an Ewald term that the cheap expansion lacks
        cheap_eci = torch.nn.functional.pad(cheap.eci, (0, len(space) - len(cheap.eci))).tolist()
    record = replace(
        record,
        folds=min(record.folds, len(rows)),
        mixing=examples.references is not None,
        cheap_eci=cheap_eci,
    )
    procedure = FitProcedure(
        space, generator, method=record.method, select=select, noise=noise, ladder=ladder
    )
    fitter = fitter_of(distinct, procedure, record, device)

    X, y = fitter.weighted(rows)
    cutoffs = fitter.procedure.choose(X, y)
    record = replace(record, chosen_cutoffs=cutoffs)
    columns = procedure.columns(cutoffs)
    result = fitter.procedure.solve(X, y, columns)
    if cheap:  # the result then has an ECI for every cluster
        columns = procedure.columns(None)
    result = fitter.finished(result, rows, columns)
    if record.keeps_hull:
        _warn_if_hull_differs(distinct, predictions=fitter.X[:, columns] @ result.eci)

    if record.folds > 0:
        try:
            record = _cross_validate(fitter, examples, record, generator)
        except (InputError, UnresolvedError) as error:
            log.warning("the error is unknown, since a fold cannot be fitted: %s", error)
    return space.take(columns), result.widened(record.widening), record


def fitter_of(
    distinct: TrainingSet, procedure: FitProcedure, record: FitRecord, device: Device
) -> Fitter:
    """A `Fitter` with the clusters and the method of `procedure`, and all else from `record`."""
    X = procedure.space.correlations(distinct.orderings, device=device).cpu()
    references = distinct.references.orderings if distinct.references else ()
    cheap = None if record.cheap_eci is None else X.new_tensor(record.cheap_eci)
    procedure = replace(
        procedure, mixing=record.mixing, references=references, cheap=cheap, device=device
    )
    return Fitter(
        procedure,
        X=X,
        y=X.new_tensor(distinct.values),
        shares=distinct.shares,
        weights=distinct.weights,
        hull_scale=record.hull_weight,
        keeps_hull=record.keeps_hull,
    )


def _space_and_ladder(
    given: ClusterSpace | ParentLattice, structures: int, cheap: Cheap | None
) -> tuple[ClusterSpace, list[list[float]]]:
    """The space to work in, and the sets of cutoffs within it to choose among."""
    if cheap is None:
        if isinstance(given, ClusterSpace):
            return given, []
        ladder = cutoff_ladder(given, structures)
        return ClusterSpace.within(given, ladder[-1]), ladder

    # The clusters are the cheap expansion's, and `given` only limits those that are corrected.
    if isinstance(given, ClusterSpace):
        ladder = [_cutoffs_of(given)]
    else:
        ladder = cutoff_ladder(given, structures)
    none_of_higher_orders = [0.0] * len(cheap.space.blocks)
    return cheap.space, [cutoffs + none_of_higher_orders for cutoffs in ladder]


def _cutoffs_of(space: ClusterSpace) -> list[float]:
    """Cutoffs for pairs, triplets and so on that just hold the clusters of `space`."""
    return [
        float(space.diameters[space.orders == order].max(initial=0)) + 1e-3
        for order in range(2, len(space.blocks))
    ]


def _warn_if_hull_differs(examples: TrainingSet, predictions: Tensor) -> None:
    heights = above_hull(examples.shares, np.c_[examples.values, predictions])
    is_stable, is_predicted_stable = (heights == 0).T
    if count := (is_stable != is_predicted_stable).sum():
        log.warning(
            "these clusters cannot put %d structures on their side of the hull; use more", count
        )


def _cross_validate(
    fitter: Fitter, examples: TrainingSet, record: FitRecord, generator: torch.Generator
) -> FitRecord:
    """Return `record` with the held-out error, and put the predictions in the examples' table."""
    masks = [mask.numpy() for mask in fold_masks(fitter.X, record.folds, generator)]
    splits = [Split(train=np.flatnonzero(~mask), test=np.flatnonzero(mask)) for mask in masks]
    mean, sd = fitter.held_out(splits)
    by_row = np.concatenate([split.test for split in splits]).argsort()
    mean = mean[by_row]
    sd = sd[by_row]
    examples.table["held_out"] = mean.numpy()[examples.kinds]
    examples.table["held_out_sd"] = sd.numpy()[examples.kinds]
    errors = mean - fitter.y
    return replace(
        record,
        rmse=float(errors.square().mean().sqrt()),
        coverage=float((errors.abs() <= NINETY_PERCENT * sd).double().mean()),
        widening=widening(errors, sd),
    )


def widening(errors: Tensor, sd: Tensor) -> float:
    """The least factor on sd: (structures,) that puts 90% of errors inside their intervals."""
    if len(errors) < _ENOUGH_TO_CALIBRATE:
        return 1.0
    scores = (errors.abs() / sd).nan_to_num(nan=0, posinf=0)  # an exact fit has no width to scale
    return max(float(scores.quantile(0.9)) / NINETY_PERCENT, 1.0)
