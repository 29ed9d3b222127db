"""A fitted cluster expansion: from structures with values to predictions for others."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from matexplore.crystals.labels import Labels
from matexplore.crystals.read import Structures, iter_structures
from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError, UnresolvedError
from matexplore.expansion import model_file
from matexplore.expansion.clusters.cutoffs import cutoff_ladder
from matexplore.expansion.clusters.space import ClusterSpace
from matexplore.expansion.fit import FitProcedure
from matexplore.expansion.inversion import Fit, cross_validate
from matexplore.expansion.inversion.options import check_rule, check_size
from matexplore.expansion.lattice import compositions
from matexplore.expansion.lattice.mapping import placed
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import ParentLattice
from matexplore.expansion.model_file import FitRecord
from matexplore.expansion.training_set import TrainingSet
from matexplore.files import PathLike
from matexplore.progress import track

log = logging.getLogger(__name__)

_CHUNK = 2048
_ENOUGH_TO_CALIBRATE = 20
NINETY_PERCENT = 1.645  # standard deviations


@dataclass(frozen=True, eq=False, repr=False)
class ClusterExpansion:
    """A property of an alloy as a sum over clusters of ECI times correlation.

    Make one with `fit` or `load`. `space` holds the clusters, `result` their effective cluster
    interactions (ECIs) in the units of the fitted values, and `training` how they were fitted and
    their cross-validated error.
    """

    space: ClusterSpace
    result: Fit
    training: FitRecord
    examples: TrainingSet | None = None

    @classmethod
    def fit(
        cls,
        structures: Structures,
        space: ClusterSpace | ParentLattice,
        property_name: str,
        *,
        labels: Labels = None,
        per_cell: bool = False,
        mixing: bool = False,
        method: str = "bayes",
        select: str | None = None,
        noise: float | None = None,
        folds: int = 10,
        seed: int = 0,
        device: Device = None,
    ) -> Self:
        """Fit a property, from the structures' files or by id from `labels`.

        Given a lattice for `space`, the cutoffs are chosen from the data. The values are intensive,
        unless they are totals `per_cell`; `mixing` subtracts the end members. `method`, `select`
        and `noise` are those of `invert`. The whole fit, the choice of cutoffs included, is
        repeated for each of `folds`, if not 0, to measure its error.
        """
        rule = check_rule(method, select, noise)
        resolve_device(device, work=0)  # a wrong name is refused before anything is read
        check_size(method, rule, 0, len(space) if isinstance(space, ClusterSpace) else 0)
        if folds < 2 and folds != 0:
            raise InputError(
                f"cannot cross-validate on {folds} folds; use 2 or more, or 0 for none"
            )
        lattice = space.lattice if isinstance(space, ClusterSpace) else space
        examples = TrainingSet.read(
            structures, lattice, property_name, labels, per_cell=per_cell, mixing=mixing
        )
        count, ladder = len(examples.orderings), []
        if not isinstance(space, ClusterSpace):
            ladder = cutoff_ladder(lattice, count)
            space = ClusterSpace.within(lattice, ladder[-1])
        check_size(method, rule, count, len(space))
        X = space.correlations(examples.orderings, device=device).cpu()
        y = X.new_tensor(examples.values)
        generator = torch.Generator("cpu").manual_seed(seed % 2**64)
        procedure = FitProcedure(space, generator, method, select, noise, ladder, mixing, device)
        cutoffs = procedure.choose(X, y)
        columns = procedure.columns(cutoffs)
        result = procedure.solve(X, y, columns)

        training = FitRecord(property_name, method, rule, count, min(folds, count))
        training = replace(training, per_cell=per_cell, mixing=mixing, chosen_cutoffs=cutoffs)
        try:
            if folds:
                mean, sd = cross_validate(X, y, procedure, training.folds, generator)
                examples.table["held_out"] = mean.cpu().numpy()
                examples.table["held_out_sd"] = sd.cpu().numpy()
                errors = mean - y
                wider = _widening(errors, sd)
                training = replace(
                    training,
                    rmse=float(errors.square().mean().sqrt()),
                    coverage=float((errors.abs() <= NINETY_PERCENT * sd).double().mean()),
                    widening=wider,
                )
                result = replace(result, root=wider * result.root, noise=wider * result.noise)
        except (InputError, UnresolvedError) as error:
            log.warning("the error is unknown, since a fold cannot be fitted: %s", error)
        return cls(space.take(columns), result, training, examples)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read the JSON file that `save` or `matexplore ce fit` wrote."""
        return cls(*model_file.read(path))

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write it as JSON. Without `force` it replaces nothing but an earlier expansion."""
        model_file.write(path, self.space, self.result, self.training, self.examples, force)

    @property
    def unit(self) -> str:
        """What one value is for."""
        return compositions.site_unit(self.space.lattice) if self.training.per_cell else "as given"

    def fitted_to(self) -> TrainingSet:
        """The structures and values that it was fitted to."""
        if self.examples is None:
            raise InputError("this model's file does not hold its structures; repeat `ce fit`")
        return self.examples

    def predict(self, structures: Structures, *, device: Device = None) -> pd.DataFrame:
        """By id: `prediction`, the `sd` of a new value about it, `unit`, and the relaxation."""
        rows, tables = track(iter_structures(structures, on_lattice=True), "Predicting"), []
        found = ((name, placement) for (name, _), placement in placed(self.space.lattice, rows))
        while chunk := dict(islice(found, _CHUNK)):
            tables.append(
                pd.DataFrame(
                    {
                        **self._predictions([p.ordering for p in chunk.values()], device),
                        "displacement": [p.displacement for p in chunk.values()],
                        "strain": [p.strain for p in chunk.values()],
                    },
                    index=pd.Index(list(chunk), name="id"),
                )
            )
        return pd.concat(tables)

    def describe(
        self,
        orderings: Sequence[Ordering],
        ids: Sequence[str] | None = None,
        *,
        device: Device = None,
    ) -> pd.DataFrame:
        """By id: the number of cells, each species' share of the mixing sites, and predictions."""
        names = compositions.components(self.space.lattice)[0]
        shares = compositions.shares(orderings)
        columns = {
            "cells": [ordering.supercell.size for ordering in orderings],
            **dict(zip(names, shares.T, strict=True)),
            **self._predictions(orderings, device),
        }
        return pd.DataFrame(columns, pd.Index(ids or [o.name() for o in orderings], name="id"))

    def _predictions(self, orderings: Sequence[Ordering], device: Device) -> dict[str, Any]:
        mean, sd = self.result.predict(self.space.correlations(orderings, device=device).cpu())
        # The terms of an end member's mixing energy cancel only up to rounding.
        mean = mean.where(mean.abs() > 1e-12 * self.result.eci.abs().sum(), 0)
        return {"prediction": mean.cpu().numpy(), "sd": sd.cpu().numpy(), "unit": self.unit}

    def to_frame(self) -> pd.DataFrame:
        """The chosen clusters, with their ECIs and error bars."""
        table = self.space.to_frame()
        return table.assign(
            eci=self.result.eci.cpu().numpy(),
            sd=self.result.sd.cpu().numpy(),
            determined=~table.index.isin(self.result.undetermined),
            aliases=table.index.to_series().map(lambda c: tuple(self.result.aliases.get(c, ()))),
        ).iloc[self.result.support.tolist()]

    def __repr__(self) -> str:
        table = self.to_frame()[["order", "multiplicity", "radius", "eci", "sd", "determined"]]
        return f"{self.space.lattice}\n{self.training}\n{table}"


def _widening(errors: Tensor, sd: Tensor) -> float:
    """The least factor on sd: (structures,) that puts 90% of errors inside their intervals."""
    if len(errors) < _ENOUGH_TO_CALIBRATE:
        return 1.0
    scores = (errors.abs() / sd).nan_to_num(nan=0, posinf=0)  # an exact fit has no width to scale
    return max(float(scores.quantile(0.9)) / NINETY_PERCENT, 1.0)
