"""A cluster expansion's JSON file. docs/files.md describes it."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from matexplore.errors import InputError, one_line, unreadable
from matexplore.expansion.clusters.correlations import site_functions
from matexplore.expansion.clusters.space import ClusterSpace
from matexplore.expansion.inversion import Fit, SearchPath
from matexplore.expansion.lattice.compositions import components
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import ParentLattice
from matexplore.expansion.lattice.placing import MappingLimits
from matexplore.expansion.lattice.supercells import Supercell
from matexplore.expansion.references import References
from matexplore.expansion.training_set import COLUMNS, TrainingSet
from matexplore.files import PathLike
from matexplore.outputs import Kind, write_bytes

FORMAT = "matexplore cluster expansion"
FORMAT_VERSION = 3
MODEL = Kind("a cluster expansion", suffixes=(".json",))
_DAMAGE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


@dataclass(frozen=True)
class FitRecord:
    """How an expansion was fitted, and how well: its `training` attribute.

    `rmse` and `coverage`, the share inside 90% intervals, are from nested cross-validation.
    `widening` is the factor by which the error bars were then multiplied to reach 90%.
    """

    property: str
    method: str
    rule: str
    structures: int
    folds: int
    rmse: float | None = None
    coverage: float | None = None
    per_cell: bool = False
    mixing: bool = False
    chosen_cutoffs: Sequence[float] | None = None
    widening: float = 1.0
    limits: MappingLimits = field(default_factory=MappingLimits)
    hull_weight: float | None = None
    keeps_hull: bool = False
    cheap_eci: Sequence[float] | None = field(default=None, repr=False)


def write(
    path: PathLike,
    space: ClusterSpace,
    fit: Fit,
    training: FitRecord,
    examples: TrainingSet | None,
    force: bool,
) -> None:
    """Write the fields of a `ClusterExpansion`."""
    lattice = space.lattice
    clusters = [cluster for block in space.blocks for cluster in block]
    content = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "training": asdict(training),
        "lattice": asdict(lattice),
        "site_functions": _basis(lattice),
        "clusters": [{"sites": c[:, :4], "functions": c[:, 4]} for c in clusters],
        "ewald": space.ewald,
        "eci": fit.eci,
        "probability": fit.probability,
        "averaged_sd": fit.averaged_sd,
        "support": fit.support,
        "noise": fit.noise,
        "undetermined": fit.undetermined,
        "aliases": fit.aliases,
        "paths": {
            search: {key: list(map(_finite, column)) for key, column in asdict(steps).items()}
            for search, steps in fit.paths.items()
        },
        "covariance_root": fit.root,
        "examples": _listed(examples) if examples else {},
    }
    lines = (
        f"{json.dumps(key)}: {json.dumps(value, allow_nan=False, default=lambda a: a.tolist())}"
        for key, value in content.items()
    )
    write_bytes(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode(), MODEL, force)


def read(path: PathLike) -> tuple[ClusterSpace, Fit, FitRecord, TrainingSet | None]:
    """The fields of a `ClusterExpansion`, from a file of any version."""
    try:
        content = json.loads(Path(path).read_bytes())
        if content["format"] != FORMAT:
            raise ValueError("it has another format")
        if content["format_version"] <= FORMAT_VERSION:
            space = _space(content)
            stored = content["examples"] if content["format_version"] > 1 else {}
            examples = _examples(stored, space.lattice) if stored != {} else None
            limits = MappingLimits(**content["training"].get("limits", {}))
            record = FitRecord(**content["training"] | {"limits": limits})
            return space, _fit(content, len(space)), record, examples
    except OSError as error:
        raise unreadable(path, error) from error
    except _DAMAGE as error:
        raise InputError(
            f"{path}: is not a matexplore cluster expansion, or is damaged ({one_line(error)}); "
            "give a file that `ce fit` wrote"
        ) from error
    raise InputError(f"{path}: was written by a newer matexplore; upgrade to read it")


def _space(content: dict[str, Any]) -> ClusterSpace:
    stored = content["lattice"]
    lattice = ParentLattice(
        _numbers(stored["cell"], 3, 3),
        _numbers(stored["positions"], len(stored["species"]), 3),
        tuple(map(tuple, stored["species"])),
        _numbers(stored["rotations"], -1, 3, 3).astype(np.int64),
        _numbers(stored["translations"], len(stored["rotations"]), 3),
    )
    for names, values in _basis(lattice).items():
        if not np.allclose(content["site_functions"][names], values):
            raise ValueError(f"the site functions of {names} were changed")
    clusters = [
        [[*site, function] for site, function in zip(c["sites"], c["functions"], strict=True)]
        for c in content["clusters"]
    ]
    if [len(cluster) for cluster in clusters] != sorted(map(len, clusters)) or clusters[0]:
        raise ValueError("its clusters are out of order")
    for *_, site, function in (row for cluster in clusters for row in cluster):
        if site < 0 or not 0 <= function < len(lattice.species[site]) - 1:
            raise ValueError("a cluster has a site or function that the lattice lacks")
    orders = [[c for c in clusters if len(c) == order] for order in range(len(clusters[-1]) + 1)]
    blocks = [_numbers(c, len(c), order, 5).astype(np.int64) for order, c in enumerate(orders)]
    space = ClusterSpace(lattice, blocks)
    return space.with_ewald() if content.get("ewald") else space


def _fit(content: dict[str, Any], clusters: int) -> Fit:
    support = np.arange(clusters)[content["support"]]
    paths = {
        search: SearchPath(
            steps["supports"],
            *(np.array(steps[key], float).tolist() for key in ("errors", "squares", "penalties")),
        )
        for search, steps in content["paths"].items()
    }
    return Fit(
        torch.from_numpy(support),
        torch.from_numpy(_numbers(content["eci"], clusters)),
        torch.from_numpy(_numbers(content["covariance_root"], len(support), len(support))),
        float(_numbers(content["noise"])),
        list(content["undetermined"]),
        {int(column): others for column, others in content["aliases"].items()},
        paths,
        *(
            None if content.get(key) is None else torch.from_numpy(_numbers(content[key], clusters))
            for key in ("probability", "averaged_sd")
        ),
    )


def _listed(examples: TrainingSet) -> dict[str, Any]:
    zeros = examples.references
    return {
        "id": list(examples.table.index),
        **_spelt(examples.orderings),
        **{str(key): list(map(_finite, cells.tolist())) for key, cells in examples.table.items()},
        "references": zeros and _spelt(zeros.orderings) | {"plane": zeros.plane},
    }


def _spelt(orderings: Sequence[Ordering]) -> dict[str, Any]:
    return {"supercell": [o.supercell for o in orderings], "labels": [o.labels for o in orderings]}


def _orderings(stored: dict[str, Any], lattice: ParentLattice) -> list[Ordering]:
    choices = [len(names) for names in lattice.species[: lattice.active]]
    orderings = []
    for numbers, labels in zip(stored["supercell"], stored["labels"], strict=True):
        supercell = Supercell.of(Supercell(*map(int, numbers)).matrix.tolist())
        held = np.array(labels, dtype=np.uint8).reshape(supercell.size, len(choices))
        if (held >= choices).any():
            raise ValueError("a structure has a species that the lattice lacks")
        orderings.append(Ordering(lattice, supercell, held.ravel()))
    return orderings


def _examples(stored: dict[str, Any], lattice: ParentLattice) -> TrainingSet:
    orderings = _orderings(stored, lattice)
    columns = [*COLUMNS, *["weight"] * ("weight" in stored)]
    table = pd.DataFrame({column: stored[column] for column in columns}, dtype=float)
    table["value"] = _numbers(stored["value"], len(orderings))
    zeros = stored.get("references")
    species = len(components(lattice)[0])
    references = zeros and References(_orderings(zeros, lattice), _numbers(zeros["plane"], species))
    return TrainingSet(
        orderings, table.set_axis(pd.Index(map(str, stored["id"]), name="id")), references
    )


def _basis(lattice: ParentLattice) -> dict[str, np.ndarray]:
    choices = lattice.species[: lattice.active]
    return {",".join(names): site_functions(len(names)) for names in choices}


def _numbers(stored: Any, *shape: int) -> np.ndarray:
    numbers = np.array(stored, dtype=float).reshape(shape)
    if not np.isfinite(numbers).all():
        raise ValueError("a number is missing")
    return numbers


def _finite(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value
