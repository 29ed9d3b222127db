"""A cluster expansion's JSON file. docs/files.md describes it."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from matexplore.errors import InputError, one_line, unreadable
from matexplore.expansion.clusters.correlations import site_functions
from matexplore.expansion.clusters.orbits import FUNCTION, SITE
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
        "site_functions": _site_functions_by_choice(lattice),
        "clusters": [{"sites": rows[:, SITE], "functions": rows[:, FUNCTION]} for rows in clusters],
        "ewald": space.ewald,
        "eci": fit.eci,
        "probability": fit.probability,
        "averaged_sd": fit.averaged_sd,
        "support": fit.support,
        "noise": fit.noise,
        "undetermined": fit.undetermined,
        "aliases": fit.aliases,
        "paths": {search: _path_json(steps) for search, steps in fit.paths.items()},
        "covariance_root": fit.root,
        "examples": _examples_json(examples) if examples else {},
    }
    lines = []  # one for each key
    for key, value in content.items():
        value_text = json.dumps(value, allow_nan=False, default=lambda array: array.tolist())
        lines.append(f"{json.dumps(key)}: {value_text}")
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    write_bytes(path, text.encode(), MODEL, force)


def read(path: PathLike) -> tuple[ClusterSpace, Fit, FitRecord, TrainingSet | None]:
    """The fields of a `ClusterExpansion`, from a file of any version."""
    try:
        content = json.loads(Path(path).read_bytes())
        if content["format"] != FORMAT:
            raise ValueError("it has another format")
        if content["format_version"] <= FORMAT_VERSION:
            space = _read_space(content)
            stored = content["examples"] if content["format_version"] > 1 else {}
            examples = _read_examples(stored, space.lattice) if stored != {} else None
            limits = MappingLimits(**content["training"].get("limits", {}))
            record = FitRecord(**content["training"] | {"limits": limits})
            return space, _read_fit(content, len(space)), record, examples
    except OSError as error:
        raise unreadable(path, error) from error
    except _DAMAGE as error:
        raise InputError(
            f"{path}: is not a matexplore cluster expansion, or is damaged ({one_line(error)}); "
            "give a file that `ce fit` wrote"
        ) from error
    raise InputError(f"{path}: was written by a newer matexplore; upgrade to read it")


def _read_lattice(stored: dict[str, Any]) -> ParentLattice:
    return ParentLattice(
        cell=_finite_array(stored["cell"], shape=(3, 3)),
        positions=_finite_array(stored["positions"], shape=(len(stored["species"]), 3)),
        species=tuple(map(tuple, stored["species"])),
        rotations=_finite_array(stored["rotations"], shape=(-1, 3, 3)).astype(np.int64),
        translations=_finite_array(stored["translations"], shape=(len(stored["rotations"]), 3)),
    )


def _read_space(content: dict[str, Any]) -> ClusterSpace:
    lattice = _read_lattice(content["lattice"])
    for names, values in _site_functions_by_choice(lattice).items():
        if not np.allclose(content["site_functions"][names], values):
            raise ValueError(f"the site functions of {names} were changed")

    clusters = []
    for stored in content["clusters"]:
        pairs = zip(stored["sites"], stored["functions"], strict=True)
        clusters.append([[*site, function] for site, function in pairs])
    orders = [len(cluster) for cluster in clusters]
    if orders != sorted(orders) or orders[0] != 0:
        raise ValueError("its clusters are out of order")
    for *_, site, function in chain.from_iterable(clusters):
        if site < 0 or not 0 <= function < len(lattice.species[site]) - 1:
            raise ValueError("a cluster has a site or function that the lattice lacks")

    blocks = []
    for order in range(orders[-1] + 1):
        block = [cluster for cluster in clusters if len(cluster) == order]
        blocks.append(_finite_array(block, shape=(len(block), order, 5)).astype(np.int64))
    space = ClusterSpace(lattice, blocks)
    return space.with_ewald() if content.get("ewald") else space


def _read_fit(content: dict[str, Any], clusters: int) -> Fit:
    def tensor(key: str, shape: tuple[int, ...] = (clusters,)) -> torch.Tensor:
        return torch.from_numpy(_finite_array(content[key], shape))

    def optional_tensor(key: str) -> torch.Tensor | None:
        return None if content.get(key) is None else tensor(key)

    support = np.arange(clusters)[content["support"]]  # which checks that the columns exist
    paths = {search: _read_path(steps) for search, steps in content["paths"].items()}
    return Fit(
        support=torch.from_numpy(support),
        eci=tensor("eci"),
        root=tensor("covariance_root", shape=(len(support), len(support))),
        noise=float(_finite_array(content["noise"], shape=())),
        undetermined=list(content["undetermined"]),
        aliases={int(column): others for column, others in content["aliases"].items()},
        paths=paths,
        probability=optional_tensor("probability"),
        averaged_sd=optional_tensor("averaged_sd"),
    )


def _read_path(stored: dict[str, Any]) -> SearchPath:
    def floats(key: str) -> list[float]:
        """The stored list, with NaN for null."""
        return np.array(stored[key], float).tolist()

    return SearchPath(
        supports=stored["supports"],
        errors=floats("errors"),
        squares=floats("squares"),
        penalties=floats("penalties"),
    )


def _path_json(path: SearchPath) -> dict[str, Any]:
    return {key: list(map(_finite_or_none, column)) for key, column in asdict(path).items()}


def _examples_json(examples: TrainingSet) -> dict[str, Any]:
    stored = {"id": list(examples.table.index), **_orderings_json(examples.orderings)}
    for column, cells in examples.table.items():
        stored[str(column)] = list(map(_finite_or_none, cells.tolist()))
    stored["references"] = None
    if references := examples.references:
        stored["references"] = _orderings_json(references.orderings) | {"plane": references.plane}
    return stored


def _orderings_json(orderings: Sequence[Ordering]) -> dict[str, Any]:
    return {"supercell": [o.supercell for o in orderings], "labels": [o.labels for o in orderings]}


def _read_orderings(stored: dict[str, Any], lattice: ParentLattice) -> list[Ordering]:
    choices = [len(names) for names in lattice.species[: lattice.active]]
    orderings = []
    for numbers, labels in zip(stored["supercell"], stored["labels"], strict=True):
        supercell = Supercell.of(Supercell(*map(int, numbers)).matrix.tolist())
        by_cell = np.array(labels, dtype=np.uint8).reshape(supercell.size, len(choices))
        if (by_cell >= choices).any():
            raise ValueError("a structure has a species that the lattice lacks")
        orderings.append(Ordering(lattice, supercell, by_cell.ravel()))
    return orderings


def _read_examples(stored: dict[str, Any], lattice: ParentLattice) -> TrainingSet:
    orderings = _read_orderings(stored, lattice)
    columns = [*COLUMNS, "weight"] if "weight" in stored else list(COLUMNS)
    table = pd.DataFrame({column: stored[column] for column in columns}, dtype=float)
    table["value"] = _finite_array(stored["value"], shape=(len(orderings),))
    references = None
    if stored_references := stored.get("references"):
        names, _ = components(lattice)
        references = References(
            orderings=_read_orderings(stored_references, lattice),
            plane=_finite_array(stored_references["plane"], shape=(len(names),)),
        )
    ids = pd.Index(map(str, stored["id"]), name="id")
    return TrainingSet(orderings, table.set_axis(ids), references)


def _site_functions_by_choice(lattice: ParentLattice) -> dict[str, np.ndarray]:
    choices = lattice.species[: lattice.active]
    return {",".join(names): site_functions(len(names)) for names in choices}


def _finite_array(stored: Any, shape: tuple[int, ...]) -> np.ndarray:
    numbers = np.array(stored, dtype=float).reshape(shape)
    if not np.isfinite(numbers).all():
        raise ValueError("a number is missing")
    return numbers


def _finite_or_none(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value
