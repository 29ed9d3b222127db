"""Adachi 2021, Algorithm 1, step 2: from structures with cheap labels to a model file."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from matexplore.crystals.labels import Labels, labelled
from matexplore.crystals.reading import Structures, iter_structures, reduced_formula
from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError
from matexplore.features import ranks
from matexplore.features.cgcnn import CGCNN, Architecture
from matexplore.features.elements import element_table
from matexplore.features.extractor import Extractor, LabelScaling
from matexplore.features.graph import GraphSettings, crystal_graph, merge_equivalent
from matexplore.features.packing import PackedGraphs
from matexplore.features.training import Examples, Schedule, mean_absolute_error, train
from matexplore.files import PathLike, check_output
from matexplore.progress import track

_FINE_TUNING_RATE = 5e-4


def pretrain(
    structures: Structures,
    label: str,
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
) -> Extractor:
    """Train a CGCNN on `label` and save its best-validation weights as `output`.

    Labels come from the structure files, or by id from `labels`, a table or a mapping.
    `second_label`, which some structures may lack, is learnt on the side and not predicted.
    `init` is a model file to start from. If interrupted, the same call resumes.
    """
    if learning_rate is None:
        learning_rate = _FINE_TUNING_RATE if init else Schedule.learning_rate
    schedule, where = Schedule(epochs, batch_size, learning_rate, thin), resolve_device(device)
    if len(split) != 3 or not all(0 < share < math.inf for share in split):
        raise InputError("the split needs three positive shares, such as 70 15 15")
    check_output(output)
    generator = torch.Generator().manual_seed(seed)
    network, seen = _starting_point(init, {"width": width, "depth": depth}, generator)

    examples, formulas = _examples(structures, label, labels, second_label, network.graph)
    training, validation, test = (
        examples.take(torch.tensor(rows)) for rows in split_by_formula(formulas, split, seed)
    )
    del examples
    seen += PackedGraphs.of(training.graphs).tensors["atomic_number"].unique().tolist()
    resume = Path(f"{output}.resume")
    with ranks.joined(where) as where:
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
        if ranks.number() == 0:
            extractor.save(output)
            resume.unlink()
    return extractor


def split_by_formula(
    formulas: Sequence[str], shares: Sequence[float], seed: int
) -> list[list[int]]:
    """Rows for each share. Polymorphs stay together, so that none leaks into the test part."""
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
    init: PathLike | None, sizes: dict[str, Any], generator: torch.Generator
) -> tuple[CGCNN, list[int]]:
    """The network, and the atomic numbers that it has been trained on."""
    sizes = {name: size for name, size in sizes.items() if size is not None}
    if init:
        if sizes:
            raise InputError(f"{init}: has its own width and depth; leave those options out")
        start = Extractor.load(init)
        return start.network, list(start.training.get("atomic_numbers", []))
    network = CGCNN(element_table(), GraphSettings(), Architecture(**sizes))
    network.initialize(generator)
    return network, []


def _examples(
    structures: Structures, label: str, labels: Labels, second: str | None, settings: GraphSettings
) -> tuple[Examples, list[str]]:
    graphs, values, formulas, seconds = [], [], [], []
    examples = labelled(iter_structures(structures), label, labels)
    for _, structure, value in track(examples, "Building graphs"):
        values.append(value)
        seconds.append(float(structure.properties.get(second, math.nan)))
        graphs.append(merge_equivalent(crystal_graph(structure, settings)))
        formulas.append(reduced_formula(structure))
    return Examples(PackedGraphs.of(graphs), torch.tensor(values), torch.tensor(seconds)), formulas
