"""A fitted cluster expansion: from structures with values to predictions for others."""

import logging
from dataclasses import dataclass
from itertools import islice
from typing import Self

import pandas as pd
import torch
from torch import Tensor

from matexplore.crystals.labels import Labels, labelled
from matexplore.crystals.reading import Structures, iter_structures
from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError, UnresolvedError
from matexplore.expansion import storage
from matexplore.expansion.inversion import Fit, cross_validate, invert
from matexplore.expansion.inversion.options import check_rule, check_size
from matexplore.expansion.mapping import map_structure
from matexplore.expansion.space import ClusterSpace
from matexplore.expansion.storage import Training
from matexplore.files import PathLike
from matexplore.progress import track

log = logging.getLogger(__name__)

_CHUNK = 2048
_NINETY_PERCENT = 1.645  # standard deviations


@dataclass(frozen=True, eq=False, repr=False)
class ClusterExpansion:
    """value = sum over clusters of ECI times correlation, in the units of the fitted values."""

    space: ClusterSpace
    result: Fit
    training: Training

    @classmethod
    def fit(
        cls,
        structures: Structures,
        space: ClusterSpace,
        property_name: str,
        *,
        labels: Labels = None,
        method: str = "bayes",
        select: str | None = None,
        noise: float | None = None,
        folds: int = 10,
        seed: int = 0,
        device: Device = None,
    ) -> Self:
        """Fit an intensive property, from the structures' files or by id from `labels`.

        The constant and the points are always included. `method`, `select` and `noise` are those
        of `invert`. The whole fit is repeated for each of `folds`, if not 0, to measure its error.
        """
        rule, device = check_rule(method, select, noise), resolve_device(device)
        check_size(method, rule, 0, len(space))
        if folds < 2 and folds != 0:
            raise InputError(
                f"cannot cross-validate on {folds} folds; use 2 or more, or 0 for none"
            )
        orderings, values = [], []
        examples = labelled(iter_structures(structures, on_lattice=True), property_name, labels)
        for name, structure, value in track(examples, "Mapping"):
            orderings.append(map_structure(space.lattice, structure, name))
            values.append(value)
            check_size(method, rule, len(values), len(space))
        X = space.correlations(orderings, device=device)
        y, generator = X.new_tensor(values), torch.Generator("cpu").manual_seed(seed % 2**64)
        fixed, (descriptors, guess) = (space.orders < 2).nonzero()[0].tolist(), space.prior()
        folds = min(folds, len(y))

        def solve(X: Tensor, y: Tensor) -> Fit:
            return invert(
                X,
                y,
                method,
                fixed=fixed,
                descriptors=descriptors,
                guess=guess,
                select=select,
                noise=noise,
                generator=generator,
            )

        result, errors = solve(X, y), {}
        try:
            if folds:
                mean, sd = cross_validate(X, y, solve, folds, generator)
                errors["rmse"] = float((mean - y).square().mean().sqrt())
                errors["coverage"] = float(
                    ((mean - y).abs() <= _NINETY_PERCENT * sd).double().mean()
                )
        except (InputError, UnresolvedError) as error:
            log.warning("the error is unknown, since a fold cannot be fitted: %s", error)
        return cls(space, result, Training(property_name, method, rule, len(y), folds, **errors))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return cls(*storage.read(path))

    def save(self, path: PathLike) -> None:
        storage.write(path, self.space, self.result, self.training)

    def predict(self, structures: Structures, *, device: Device = None) -> pd.DataFrame:
        """`prediction`, and the `sd` of a new value about it, indexed by id."""
        device, tables = resolve_device(device), []
        entries = track(iter_structures(structures, on_lattice=True), "Predicting")
        while chunk := dict(islice(entries, _CHUNK)):
            orderings = [map_structure(self.space.lattice, s, name) for name, s in chunk.items()]
            mean, sd = self.result.predict(self.space.correlations(orderings, device=device))
            columns = {"prediction": mean.cpu().numpy(), "sd": sd.cpu().numpy()}
            tables.append(pd.DataFrame(columns, index=pd.Index(list(chunk), name="id")))
        return pd.concat(tables)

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
