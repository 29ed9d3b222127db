"""A fitted cluster expansion: from structures with values to predictions for others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd

from matexplore.crystals.read import Structures, iter_structures
from matexplore.crystals.species import VACANCY
from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError
from matexplore.expansion import model_file
from matexplore.expansion.clusters.ewald import charges_of
from matexplore.expansion.clusters.space import ClusterSpace
from matexplore.expansion.inversion import Fit
from matexplore.expansion.inversion.options import check_rule, check_size
from matexplore.expansion.lattice import compositions
from matexplore.expansion.lattice.mapping import placed
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, ParentLattice
from matexplore.expansion.lattice.placing import MappingLimits
from matexplore.expansion.lattice.region import Region
from matexplore.expansion.model_file import FitRecord
from matexplore.expansion.training import cheap_ecis, train
from matexplore.expansion.training_set import TrainingSet
from matexplore.files import PathLike
from matexplore.progress import track
from matexplore.schema.labels import Labels

_CHUNK = 2048  # structures that are predicted at once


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
        references: Sequence[str] = (),
        limits: MappingLimits | None = None,
        ewald: bool = False,
        weights: str | Mapping[str, float] | None = None,
        hull_weight: float | None = None,
        keep_ground_states: bool = False,
        prior: "ClusterExpansion | None" = None,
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
        repeated for each of `folds`, if not 0, to measure its error. A repeated ordering counts
        once.

        references: the ids or formulas of the structures to subtract, in place of the end members
        limits: how far a structure may have relaxed
        ewald: adds the ions' electrostatic energy as a term
        weights: a key of the files or a column of `labels`, or a mapping by id
        hull_weight: weights fall by a factor of e for each such height above the hull
        keep_ground_states: the fit has the same ground states among these structures as they do
        prior: an expansion of a cheaper method's values, which is trusted as far as the evidence
            allows. Its clusters are then the model's, and `space` limits the correction.
        """
        rule = check_rule(method, select, noise)
        resolve_device(device, work=0)  # a wrong name is refused before anything is read
        cluster_count = len(space) if isinstance(space, ClusterSpace) else 0
        check_size(method, rule, structures=0, clusters=cluster_count)
        if folds < 2 and folds != 0:
            raise InputError(
                f"cannot cross-validate on {folds} folds; use 2 or more, or 0 for none"
            )
        lattice = space.lattice if isinstance(space, ClusterSpace) else space
        if ewald:
            charges_of(lattice)  # raises if they are not stated
        if hull_weight is not None and not 0 < hull_weight < np.inf:
            raise InputError("--hull-weight is a positive height above the hull, such as 0.025")
        cheap = cheap_ecis(prior.space, prior.result, lattice, method) if prior else None

        examples = TrainingSet.read(
            structures,
            lattice,
            property_name,
            labels=labels,
            per_cell=per_cell,
            mixing=mixing,
            references=references,
            weights=weights,
            limits=limits,
        )
        record = FitRecord(
            property=property_name,
            method=method,
            rule=rule,
            structures=len(examples.orderings),
            folds=folds,
            per_cell=per_cell,
            hull_weight=hull_weight,
            keeps_hull=keep_ground_states,
            limits=limits or MappingLimits(),
        )
        chosen_space, result, record = train(
            examples,
            space,
            record,
            select=select,
            noise=noise,
            ewald=ewald,
            cheap=cheap,
            seed=seed,
            device=device,
        )
        return cls(space=chosen_space, result=result, training=record, examples=examples)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read the JSON file that `save` or `matexplore ce fit` wrote."""
        space, result, training, examples = model_file.read(path)
        return cls(space=space, result=result, training=training, examples=examples)

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write it as JSON. Without `force` it replaces nothing but an earlier expansion."""
        model_file.write(
            path,
            space=self.space,
            fit=self.result,
            training=self.training,
            examples=self.examples,
            force=force,
        )

    @property
    def unit(self) -> str:
        """What one value is for."""
        return compositions.site_unit(self.space.lattice) if self.training.per_cell else "as given"

    @property
    def plane(self) -> Floats:
        """(species,): a value as given is the prediction plus the species' shares times this."""
        if self.examples and self.examples.references:
            return self.examples.references.plane
        if self.training.mixing:
            raise InputError("this model's file does not hold its references; repeat `ce fit`")
        names, _ = compositions.components(self.space.lattice)
        return np.zeros(len(names))

    def per_cell(self, per: str | None = None) -> int:
        """How many values a primitive cell holds.

        `per` says what one is for, where the model does not know: an "atom", a "site" or a "cell".
        """
        lattice = self.space.lattice
        counts = {"atom": len(lattice.species), "site": lattice.active, "cell": 1}
        if self.training.per_cell:
            if per:
                raise InputError(f"the model's values are {self.unit}; leave out --per")
            return lattice.active
        is_one_atom = len(lattice.species) == 1 and compositions.site_unit(lattice) == "per atom"
        if per is None and is_one_atom:
            return 1
        if per == "atom" and any(VACANCY in names for names in lattice.species):
            raise InputError(
                "with vacancies the number of atoms varies; fit totals, with --per-cell"
            )
        if per not in counts:
            raise InputError(
                "say what the fitted values are for: --per atom, site (a mixing site) "
                "or cell (a primitive cell)"
            )
        return counts[per]

    @property
    def is_neutral(self) -> bool:
        """Whether it is of ions, and was fitted to neutral cells alone."""
        lattice = self.space.lattice
        if lattice.charges is None:
            return False
        if self.examples is None:
            return True
        return bool(Region.neutral(lattice).holds(self.examples.shares).all())

    def region(self, extrapolate: bool = False) -> Region:
        """The compositions that it may be asked about, for matexplore's own modules."""
        lattice = self.space.lattice
        if self.examples is not None and not extrapolate:
            return Region.spanned_by(self.examples.shares)
        return Region.neutral(lattice) if self.is_neutral else Region.whole(lattice)

    def fitted_to(self) -> TrainingSet:
        """The structures and values that it was fitted to."""
        if self.examples is None:
            raise InputError("this model's file does not hold its structures; repeat `ce fit`")
        return self.examples

    def predict(self, structures: Structures, *, device: Device = None) -> pd.DataFrame:
        """By id: `prediction`, the `sd` of a new value about it, `unit`, and the relaxation."""
        rows = track(iter_structures(structures, on_lattice=True), "Predicting")
        tables = []
        mapped = placed(self.space.lattice, rows, limits=self.training.limits)
        by_id = ((name, placement) for (name, _), placement in mapped)
        while chunk := dict(islice(by_id, _CHUNK)):
            placements = chunk.values()
            columns = self._predictions([placement.ordering for placement in placements], device)
            columns["displacement"] = [placement.displacement for placement in placements]
            columns["strain"] = [placement.strain for placement in placements]
            tables.append(pd.DataFrame(columns, index=pd.Index(list(chunk), name="id")))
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
        ids = ids or [ordering.name() for ordering in orderings]
        return pd.DataFrame(columns, index=pd.Index(ids, name="id"))

    def _predictions(self, orderings: Sequence[Ordering], device: Device) -> dict[str, Any]:
        mean, sd = self.result.predict(self.space.correlations(orderings, device=device).cpu())
        # The terms of an end member's mixing energy cancel only up to rounding.
        mean = mean.where(mean.abs() > 1e-12 * self.result.eci.abs().sum(), 0)
        return {"prediction": mean.cpu().numpy(), "sd": sd.cpu().numpy(), "unit": self.unit}

    def to_frame(self) -> pd.DataFrame:
        """The chosen clusters, with their ECIs and error bars."""
        table = self.space.to_frame()
        if self.result.probability is not None:
            table["probability"] = self.result.probability.numpy()
        aliases = [tuple(self.result.aliases.get(column, ())) for column in table.index]
        table["eci"] = self.result.eci.cpu().numpy()
        table["sd"] = self.result.sd.cpu().numpy()
        table["determined"] = ~table.index.isin(self.result.undetermined)
        table["aliases"] = pd.Series(aliases, index=table.index)
        return table.iloc[self.result.support.tolist()]

    def __repr__(self) -> str:
        table = self.to_frame()[["order", "multiplicity", "radius", "eci", "sd", "determined"]]
        return f"{self.space.lattice}\n{self.training}\n{table}"
