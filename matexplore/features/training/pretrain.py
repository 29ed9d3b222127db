"""Adachi 2021, Algorithm 1, step 2: from structures with cheap labels to a model file."""

import hashlib
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from matexplore.crystals.labels import Labels, labelled, own_value
from matexplore.crystals.read import Structures, listed, roots
from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError
from matexplore.features import tensorfile
from matexplore.features.cgcnn.batch import PackedGraphs
from matexplore.features.cgcnn.cache import Crystal
from matexplore.features.cgcnn.element_table import element_table
from matexplore.features.cgcnn.extractor import Extractor, LabelScaling
from matexplore.features.cgcnn.graph import GraphSettings
from matexplore.features.cgcnn.network import CGCNN, Architecture
from matexplore.features.cgcnn.read_graphs import iter_crystals
from matexplore.features.training import distributed
from matexplore.features.training.loop import LabelledGraphs, Schedule, mean_absolute_error, train
from matexplore.files import PathLike, check_output
from matexplore.tables.read import CGCNN_LABELS, read_table
from matexplore.tables.results import finite, read_labels

log = logging.getLogger(__name__)

_FINE_TUNING_RATE = 5e-4


def pretrain(
    structures: Structures,
    label: str | None,
    output: PathLike,
    *,
    labels: Labels = None,
    second_label: str | None = None,
    init: PathLike | None = None,
    width: int | None = None,
    depth: int | None = None,
    epochs: int = Schedule.epochs,
    batch_size: int = Schedule.batch_size,
    learning_rate: float | None = None,
    thin: int | None = None,
    split: Sequence[float] = (70, 15, 15),
    seed: int = 0,
    device: Device = None,
    force: bool = False,
) -> Extractor:
    """Train a CGCNN on `label` and save its best-validation weights as `output`.

    Labels come by id from `labels`, a table or a mapping; else from the structure files; else
    from a folder's `id_prop.csv`. With a table of one value column, `label` may be None.
    `second_label`, which some structures may lack, is learnt on the side and not predicted.
    `init` is a model file or an original CGCNN checkpoint to start from.
    If interrupted, the same call resumes. Under `torchrun` the processes train one model.
    Without `force`, `output` replaces nothing but an earlier model.
    """
    if learning_rate is None:
        learning_rate = _FINE_TUNING_RATE if init else Schedule.learning_rate
    schedule, where = Schedule(epochs, batch_size, learning_rate, thin), resolve_device(device)
    if len(split) != 3 or not all(0 < share < math.inf for share in split):
        raise InputError("the split needs three positive shares, such as 70 15 15")
    check_output(output, tensorfile.output("model"), [init], force)
    generator = torch.Generator().manual_seed(seed)
    structures, sizes = listed(structures), {"width": width, "depth": depth}
    network, seen = _starting_point(init, roots(structures), sizes, generator)

    label, examples, formulas = _examples(structures, label, labels, second_label, network.graph)
    training, validation, test = (
        examples.take(torch.tensor(rows, device="cpu"))
        for rows in split_by_formula(formulas, split, seed)
    )
    del examples
    seen += PackedGraphs.of(training.graphs).tensors["atomic_number"].unique().tolist()
    resume = Path(f"{output}.resume")
    with distributed.joined(where) as where:
        extractor = Extractor(network.to(where), LabelScaling.fit(label, training.labels))
        errors = train(extractor, training, validation, schedule, generator, resume)
        record = {
            **asdict(schedule),
            "second_label": second_label,
            "seed": seed,
            "split": list(split),
            "crystals": [len(part.labels) for part in (training, validation, test)],
            "atomic_numbers": sorted(set(seen)),
            "best_epoch": errors.index(min(errors)) + 1,
            "validation_mae": min(errors),
            "test_mae": mean_absolute_error(extractor, test),
        }
        extractor = replace(extractor, training=record)
        if distributed.number() == 0:
            extractor.save(output, force=force)
            resume.unlink()
    return extractor


def split_by_formula(
    formulas: Sequence[str], shares: Sequence[float], seed: int
) -> list[list[int]]:
    """Split rows in the proportions `shares`, such as (70, 15, 15), and return each part's rows.

    `formulas` has each row's reduced formula. Polymorphs stay together, so that none leaks into
    the test part. This is the split that `pretrain` makes with the same `seed`.
    """
    groups: dict[str, list[int]] = {}
    for row, formula in enumerate(formulas):
        groups.setdefault(formula, []).append(row)
    if len(groups) < len(shares):
        raise InputError(
            f"training, validation and test need at least {len(shares)} different formulas; "
            f"the labelled structures have {len(groups)}"
        )
    parts: list[list[int]] = [[] for _ in shares]
    for formula in sorted(groups, key=lambda f: hashlib.sha256(f"{seed} {f}".encode()).digest()):
        emptiest = min(range(len(shares)), key=lambda part: len(parts[part]) / shares[part])
        parts[emptiest] += groups[formula]
    return parts


def _starting_point(
    init: PathLike | None, folders: list[Path], sizes: dict[str, Any], generator: torch.Generator
) -> tuple[CGCNN, list[int]]:
    """The network, and the atomic numbers that it has been trained on."""
    sizes = {name: size for name, size in sizes.items() if size is not None}
    if init:
        if sizes:
            raise InputError(f"{init}: has its own width and depth; leave those options out")
        start = Extractor.load(init, folders)
        return start.network, list(start.training.get("atomic_numbers", []))
    network = CGCNN(element_table(), GraphSettings(), Architecture(**sizes))
    network.initialize(generator)
    return network, []


def _examples(
    structures: Structures,
    label: str | None,
    labels: Labels,
    second: str | None,
    settings: GraphSettings,
) -> tuple[str, LabelledGraphs, list[str]]:
    """The label's name, the examples, and each one's formula."""
    table = None if labels is None or isinstance(labels, Mapping) else read_table(labels)
    listings = [path for root in roots(structures) if (path := root / CGCNN_LABELS).is_file()]
    if table is not None:  # a table is refused before the slow step
        label, labels = read_labels(table, label)
    elif not (label or listings or labels is not None):
        raise InputError(
            f"name the label with --label, or give an unpacked folder with {CGCNN_LABELS}"
        )
    # Training has no use for the cells, so their texts are not kept.
    crystals = [(name, replace(c, cell_json="")) for name, c in iter_crystals(structures, settings)]
    if labels is None and listings and not (label and _own_values(crystals, label)):
        log.info("taking the labels from %s", ", ".join(map(str, listings)))
        labels = dict(pair for path in listings for pair in read_labels(path, label)[1].items())
    label = label or "value"
    names, kept, known = zip(*labelled(crystals, label, labels), strict=True)

    seconds = None
    if second:
        in_table = table and table.find(second)
        found = (
            read_labels(table, second)[1] if table and in_table else _own_values(crystals, second)
        )
        if found.keys().isdisjoint(names):
            raise InputError(f"no structure has a label {second!r}; check --second-label")
        seconds = torch.tensor([found.get(name, math.nan) for name in names], device="cpu")
    examples = LabelledGraphs(
        PackedGraphs.of(c.graph for c in kept), torch.tensor(known, device="cpu"), seconds
    )
    return label, examples, [crystal.formula for crystal in kept]


def _own_values(crystals: Iterable[tuple[str, Crystal]], label: str) -> dict[str, float]:
    values = ((name, own_value(crystal.properties, label)) for name, crystal in crystals)
    return {name: finite(v, f"the {label} of {name!r}") for name, v in values if v is not None}
