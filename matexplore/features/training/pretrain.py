"""Adachi 2021, Algorithm 1, step 2: from structures with cheap labels to a model file."""

from __future__ import annotations

import hashlib
import logging
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from matexplore.crystals.read import Structures, listed, roots
from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError
from matexplore.features import tensorfile
from matexplore.features.cgcnn.batch import EDGES, PackedGraphs
from matexplore.features.cgcnn.element_table import element_table
from matexplore.features.cgcnn.extractor import Extractor
from matexplore.features.cgcnn.formula_graph import FORMULA_GRAPH
from matexplore.features.cgcnn.graph import GraphSettings
from matexplore.features.cgcnn.network import CGCNN, Architecture
from matexplore.features.labels import LabelScaling
from matexplore.features.training import distributed, examples, fine_tuning
from matexplore.features.training.assessment import assessed, with_bars_refitted
from matexplore.features.training.loop import (
    Figures,
    LabelledGraphs,
    Schedule,
    mean_absolute_error,
    run_epochs,
)
from matexplore.files import PathLike
from matexplore.outputs import check_output
from matexplore.schema.labels import Labels
from matexplore.tables.read import TableSource, table_among
from matexplore.tables.results import UNNAMED

log = logging.getLogger(__name__)

_FINE_TUNING_RATE = 5e-4


def pretrain(
    structures: Structures | TableSource,
    label: str | Sequence[str] | None,
    output: PathLike,
    *,
    labels: Labels = None,
    second_label: str | None = None,
    init: PathLike | None = None,
    keep_labels: bool = True,
    width: int | None = None,
    depth: int | None = None,
    extended: bool = False,
    formulas: bool = False,
    epochs: int = Schedule.epochs,
    refit: int = 0,
    batch_size: int = Schedule.batch_size,
    learning_rate: float | None = None,
    thin: int | None = None,
    split: Sequence[float] = (70, 15, 15),
    seed: int = 0,
    device: Device = None,
    force: bool = False,
    on_epoch: Callable[[Figures], object] | None = None,
) -> Extractor:
    """Train a network on one `label` or several, and save its best-validation weights as `output`.

    Labels come by id from `labels`, a table or a mapping; else from the structure files; else from
    a folder's `id_prop.csv`. Any may have gaps. If `label` is None, they are all the table's
    columns of numbers. The first is the main one, and `second_label` names one more.

    With `formulas`, the network reads only each structure's composition. It does so too if
    `structures` is a table of formulas and their labels. `extended` adds the layers that
    `Architecture` describes. `init` is a model file or an original CGCNN checkpoint to start from,
    whose other predictions are kept unless `keep_labels` is false.

    Once the errors are measured and the error bars fitted, the network is trained for `refit` more
    epochs on all the data. `on_epoch` gets each epoch's figures, as in `train`, and the result's
    `history` is a table of them. If interrupted, the same call resumes. Under `torchrun` the
    processes train one model. Without `force`, `output` replaces nothing but an earlier model.
    """
    if learning_rate is None:
        learning_rate = _FINE_TUNING_RATE if init else Schedule.learning_rate
    schedule = Schedule(epochs, batch_size, learning_rate, thin)
    refit_rate = learning_rate if init else min(learning_rate, _FINE_TUNING_RATE)
    refit_schedule = replace(schedule, epochs=refit, learning_rate=refit_rate)
    if not (epochs or init):
        raise InputError("a new network needs at least one epoch")
    resolve_device(device, work=0)  # a wrong name is refused before anything is read
    if len(split) != 3 or not all(0 < share < math.inf for share in split):
        raise InputError("the split needs three positive shares, such as 70 15 15")
    check_output(output, tensorfile.output("model"), [init], force)
    generator = torch.Generator().manual_seed(seed)
    names = [label] if isinstance(label, str) else list(label or ())
    given: Any = structures
    if (table := table_among(given)) is None:
        given = listed(given)
    start = Extractor.load(init, roots(given) if table is None else []) if init else None
    formulas = (
        formulas or table is not None or bool(start and start.network.architecture.reads_formulas)
    )
    sizes = {name: size for name, size in [("width", width), ("depth", depth)] if size is not None}
    architecture = _architecture(start, sizes, extended, formulas)
    graph = start.network.graph if start else FORMULA_GRAPH if formulas else GraphSettings()
    names += [*([] if names else [UNNAMED]), second_label] if second_label else []
    if table is not None:
        names, every, made_of = examples.from_formulas(table, names)
    else:
        names, every, made_of = examples.from_structures(
            given, names, labels, None if formulas else graph
        )
    training, validation, test = _split(every, names, made_of, split, seed)
    seen = list(start.training.get("atomic_numbers", [])) if start else []
    everything = every if refit else None
    del every  # the parts are copies
    learnt = PackedGraphs.of((everything or training).graphs)
    seen += learnt.tensors["atomic_number"].unique().tolist()
    if start:
        others = [own.name for own in start.labels if keep_labels and own.name not in names]
        extractor = fine_tuning.adapted(start, architecture, names + others, training, generator)
    else:
        network = CGCNN(element_table(), graph, replace(architecture, labels=len(names)))
        network.initialize(generator)
        extractor = Extractor(network, list(map(LabelScaling.fit, names, training.labels.T)))

    resume = Path(f"{output}.resume")
    refit_resume = Path(f"{output}.refit.resume")
    edges = int(PackedGraphs.of(training.graphs).sizes[:, EDGES].sum())
    work = 3 * (epochs + refit) * extractor.network.seconds(edges)
    with distributed.joined(resolve_device(device, work)) as where:
        extractor.network.to(where)
        to_refit = everything and fine_tuning.with_own_predictions(extractor, everything)
        to_learn = fine_tuning.with_own_predictions(extractor, training)
        history = run_epochs(extractor, to_learn, validation, schedule, generator, resume, on_epoch)
        best = min(history, key=lambda figures: figures["validation_mae"])
        record = {
            **asdict(schedule),
            "refit": refit,
            "seed": seed,
            "split": list(split),
            "crystals": [len(part.labels) for part in (training, validation, test)],
            "atomic_numbers": sorted(set(seen)),
            "history": history,
            "best_epoch": best["epoch"],
            "validation_mae": best["validation_mae"],
            "test_mae": mean_absolute_error(extractor, test),
        }
        extractor = replace(extractor, training=record)
        is_first = distributed.number() == 0
        if is_first:
            extractor = assessed(extractor, training, validation, test)
        if everything and to_refit:
            run_epochs(extractor, to_refit, None, refit_schedule, generator, refit_resume, None)
            extractor = with_bars_refitted(extractor, everything)
        if is_first:
            extractor.save(output, force=force)
            resume.unlink(missing_ok=True)
            refit_resume.unlink(missing_ok=True)
    return extractor


def _split(
    every: LabelledGraphs,
    names: Sequence[str],
    formulas: Sequence[str],
    shares: Sequence[float],
    seed: int,
) -> list[LabelledGraphs]:
    """Training needs values of each label, and validation and test need them of the first."""
    parts = [
        every.take(torch.tensor(rows, device="cpu"))
        for rows in split_by_formula(formulas, shares, seed)
    ]
    counts = torch.stack([part.labels.isfinite().sum(0) for part in parts])
    for part, column in (counts == 0).nonzero().tolist():
        if part == 0 or column == 0:
            raise InputError(f"too few crystals have {names[column]!r} to split them; give more")
    return parts


def split_by_formula(
    formulas: Sequence[str], shares: Sequence[float], seed: int
) -> list[list[int]]:
    """Split rows in the proportions `shares`, such as (70, 15, 15), and return each part's rows.

    `formulas` has each row's reduced formula. Polymorphs stay together, so that none leaks into
    the test part. This is the split that `pretrain` makes with the same `seed`.
    """
    groups: dict[str, list[int]] = {}
    for row, formula in enumerate(formulas):
        # A spelling must not move a crystal, or a released model's test part would change.
        groups.setdefault(re.sub(r"(?<=[A-Za-z])1$", "", formula), []).append(row)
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


def _architecture(
    start: Extractor | None, sizes: dict[str, Any], extended: bool, formulas: bool
) -> Architecture:
    if start is None:
        return Architecture(**sizes, extended=extended, reads_formulas=formulas)
    own = start.network.architecture
    if sizes:
        raise InputError("the model of --init has its own width and depth; leave those options out")
    if formulas and not own.reads_formulas:
        raise InputError("the model of --init reads structures; start from 'shipped-formulas'")
    return replace(own, extended=own.extended or extended)
