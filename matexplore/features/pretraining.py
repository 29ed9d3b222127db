"""Adachi 2021, Algorithm 1, step 2: from structures with cheap labels to a model file."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch_geometric.data import Data

from matexplore.crystals.labels import Labels, labelled
from matexplore.crystals.reading import Structures, iter_structures, reduced_formula
from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError
from matexplore.features.cgcnn import CGCNN, Architecture
from matexplore.features.elements import element_table
from matexplore.features.extractor import Extractor, LabelScaling
from matexplore.features.graph import GraphSettings, crystal_graph, merge_equivalent
from matexplore.features.training import Examples, Schedule, mean_absolute_error, train
from matexplore.files import PathLike, check_output
from matexplore.progress import track


def pretrain(
    structures: Structures,
    label: str,
    output: PathLike,
    *,
    labels: Labels = None,
    init: PathLike | None = None,
    epochs: int = Schedule.epochs,
    batch_size: int = Schedule.batch_size,
    learning_rate: float = Schedule.learning_rate,
    split: Sequence[float] = (70, 15, 15),
    seed: int = 0,
    device: Device = None,
) -> Extractor:
    """Train a CGCNN on `label` and save its best-validation weights as `output`.

    Labels come from the structure files, or by id from `labels`, a table or a mapping.
    `init` is a model file to start from. If interrupted, the same call resumes.
    """
    schedule, where = Schedule(epochs, batch_size, learning_rate), resolve_device(device)
    if len(split) != 3 or not all(0 < share < math.inf for share in split):
        raise InputError("the split needs three positive shares, such as 70 15 15")
    check_output(output)
    generator = torch.Generator().manual_seed(seed)
    if init:
        network = Extractor.load(init).network
    else:
        network = CGCNN(element_table(), GraphSettings(), Architecture())
        network.initialize(generator)

    graphs, values, formulas = _labelled_graphs(structures, label, labels, network.graph)
    training, validation, test = (
        Examples([graphs[row] for row in rows], torch.tensor([values[row] for row in rows]))
        for rows in split_by_formula(formulas, split, seed)
    )
    extractor = Extractor(network.to(where), LabelScaling.fit(label, training.labels))
    resume = Path(f"{output}.resume")
    errors = train(extractor, training, validation, schedule, generator, resume)

    record = {
        **asdict(schedule),
        "seed": seed,
        "split": list(split),
        "crystals": [len(part.graphs) for part in (training, validation, test)],
        "atomic_numbers": torch.cat([g.atomic_number for g in training.graphs]).unique().tolist(),
        "best_epoch": errors.index(min(errors)) + 1,
        "validation_mae": min(errors),
        "test_mae": mean_absolute_error(extractor, test),
    }
    extractor = replace(extractor, training=record)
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


def _labelled_graphs(
    structures: Structures, label: str, labels: Labels, settings: GraphSettings
) -> tuple[list[Data], list[float], list[str]]:
    graphs, values, formulas = [], [], []
    examples = labelled(iter_structures(structures), label, labels)
    for _, structure, value in track(examples, "Building graphs"):
        values.append(value)
        graphs.append(merge_equivalent(crystal_graph(structure, settings)))
        formulas.append(reduced_formula(structure))
    return graphs, values, formulas
