"""Adachi 2021, Algorithm 1, step 2: from structures with cheap labels to a model file."""

from __future__ import annotations

import hashlib
import logging
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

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
_PASSES_PER_EPOCH = 3  # the work of training, in forward passes


class _Parts(NamedTuple):
    """The split examples. `everything` holds them all, if they are needed for a refit."""

    training: LabelledGraphs
    validation: LabelledGraphs
    test: LabelledGraphs
    everything: LabelledGraphs | None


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
    schedule = Schedule(
        epochs=epochs, batch_size=batch_size, learning_rate=learning_rate, thin=thin
    )
    refit_rate = learning_rate if init else min(learning_rate, _FINE_TUNING_RATE)
    refit_schedule = replace(schedule, epochs=refit, learning_rate=refit_rate)
    if not (epochs or init):
        raise InputError("a new network needs at least one epoch")
    resolve_device(device, work=0)  # a wrong name is refused before anything is read
    if len(split) != 3 or not all(0 < share < math.inf for share in split):
        raise InputError("the split needs three positive shares, such as 70 15 15")
    check_output(output, tensorfile.output("model"), [init], force)
    generator = torch.Generator().manual_seed(seed)

    given: Any = structures
    table = table_among(given)
    if table is None:
        given = listed(given)
    folders = roots(given) if init and table is None else []
    start = Extractor.load(init, folders) if init else None
    architecture = _architecture(
        start, width=width, depth=depth, extended=extended, formulas=formulas or table is not None
    )
    graph = _graph_settings(start, architecture)

    names = _label_names(label, second_label)
    if table is not None:
        data = examples.from_formulas(table, names)
    else:
        crystal_graphs = None if architecture.reads_formulas else graph
        data = examples.from_structures(given, names, source=labels, settings=crystal_graphs)
    names = data.names
    parts = _split(data, split, seed, keep_all=bool(refit))
    del data  # the parts are copies

    if start is None:
        extractor = _untrained(
            graph, architecture, names=names, training=parts.training, generator=generator
        )
    else:
        if keep_labels:
            names = names + [known.name for known in start.labels if known.name not in names]
        extractor = fine_tuning.adapted(
            start, architecture, names=names, training=parts.training, generator=generator
        )
    record = {
        **asdict(schedule),
        "refit": refit,
        "seed": seed,
        "split": list(split),
        "crystals": [len(part.labels) for part in (parts.training, parts.validation, parts.test)],
        "atomic_numbers": _atomic_numbers_seen(start, parts.everything or parts.training),
    }
    return _train_and_save(
        replace(extractor, training=record),
        parts,
        schedule=schedule,
        refit_schedule=refit_schedule,
        generator=generator,
        device=device,
        output=output,
        force=force,
        on_epoch=on_epoch,
    )


def _train_and_save(
    extractor: Extractor,
    parts: _Parts,
    *,
    schedule: Schedule,
    refit_schedule: Schedule,
    generator: torch.Generator,
    device: Device,
    output: PathLike,
    force: bool,
    on_epoch: Callable[[Figures], object] | None,
) -> Extractor:
    """Train, measure the errors, fit the error bars, refit on all the data if asked, and save."""
    resume = Path(f"{output}.resume")
    refit_resume = Path(f"{output}.refit.resume")
    edges = int(PackedGraphs.of(parts.training.graphs).sizes[:, EDGES].sum())
    passes = _PASSES_PER_EPOCH * (schedule.epochs + refit_schedule.epochs)
    work = passes * extractor.network.seconds(edges)
    with distributed.joined(resolve_device(device, work)) as own_device:
        extractor.network.to(own_device)
        # The labels to keep are those that the network predicts before any training.
        to_refit = None
        if parts.everything is not None:
            to_refit = fine_tuning.with_own_predictions(extractor, parts.everything)
        history = run_epochs(
            extractor,
            training=fine_tuning.with_own_predictions(extractor, parts.training),
            validation=parts.validation,
            schedule=schedule,
            generator=generator,
            resume=resume,
            on_epoch=on_epoch,
        )
        extractor = _with_history(extractor, history, parts.test)
        is_first = distributed.rank() == 0
        if is_first:
            extractor = assessed(extractor, parts.training, parts.validation, parts.test)
        if parts.everything is not None and to_refit is not None:
            run_epochs(
                extractor,
                training=to_refit,
                validation=None,
                schedule=refit_schedule,
                generator=generator,
                resume=refit_resume,
                on_epoch=None,
            )
            extractor = with_bars_refitted(extractor, parts.everything)
        if is_first:
            extractor.save(output, force=force)
            resume.unlink(missing_ok=True)
            refit_resume.unlink(missing_ok=True)
    return extractor


def _with_history(extractor: Extractor, history: list[Figures], test: LabelledGraphs) -> Extractor:
    """The extractor with its epochs' figures and its test error added to `training`."""
    best = min(history, key=lambda figures: figures["validation_mae"])
    results = {
        "history": history,
        "best_epoch": best["epoch"],
        "validation_mae": best["validation_mae"],
        "test_mae": mean_absolute_error(extractor, test),
    }
    return replace(extractor, training=extractor.training | results)


def _label_names(label: str | Sequence[str] | None, second_label: str | None) -> list[str]:
    names = [label] if isinstance(label, str) else list(label or ())
    if not second_label:
        return names
    return [*names, second_label] if names else [UNNAMED, second_label]


def _untrained(
    graph: GraphSettings,
    architecture: Architecture,
    names: Sequence[str],
    training: LabelledGraphs,
    generator: torch.Generator,
) -> Extractor:
    """A network with fresh weights, and with each label scaled to its training values."""
    network = CGCNN(element_table(), graph, replace(architecture, labels=len(names)))
    network.initialize(generator)
    scalings = [LabelScaling.fit(name, training.labels[:, n]) for n, name in enumerate(names)]
    return Extractor(network, scalings)


def _atomic_numbers_seen(start: Extractor | None, learnt: LabelledGraphs) -> list[int]:
    """The elements of the crystals that are learnt now, and of those that `start` has learnt."""
    seen = set(PackedGraphs.of(learnt.graphs).tensors["atomic_number"].unique().tolist())
    if start is not None:
        seen.update(start.training.get("atomic_numbers", []))
    return sorted(seen)


def _split(data: examples.Examples, shares: Sequence[float], seed: int, keep_all: bool) -> _Parts:
    """Split by formula. Training needs values of each label, and the other parts of the first."""
    training, validation, test = (
        data.labelled.take(torch.tensor(rows, device="cpu"))
        for rows in split_by_formula(data.formulas, shares, seed)
    )
    for part, needed in [
        (training, data.names),
        (validation, data.names[:1]),
        (test, data.names[:1]),
    ]:
        for column, name in enumerate(needed):
            if not part.labels[:, column].isfinite().any():
                raise InputError(f"too few crystals have {name!r} to split them; give more")
    return _Parts(training, validation, test, everything=data.labelled if keep_all else None)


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
        without_final_1 = re.sub(r"(?<=[A-Za-z])1$", "", formula)
        groups.setdefault(without_final_1, []).append(row)
    if len(groups) < len(shares):
        raise InputError(
            f"training, validation and test need at least {len(shares)} different formulas; "
            f"the labelled structures have {len(groups)}"
        )
    parts: list[list[int]] = [[] for _ in shares]
    shuffled = sorted(groups, key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest())
    for formula in shuffled:
        emptiest = min(range(len(shares)), key=lambda part: len(parts[part]) / shares[part])
        parts[emptiest] += groups[formula]
    return parts


def _architecture(
    start: Extractor | None, *, width: int | None, depth: int | None, extended: bool, formulas: bool
) -> Architecture:
    """The architecture that is asked for, or that of `start`, which can only be extended."""
    if start is None:
        return Architecture(
            width=Architecture.width if width is None else width,
            depth=Architecture.depth if depth is None else depth,
            extended=extended,
            reads_formulas=formulas,
        )
    inherited = start.network.architecture
    if width is not None or depth is not None:
        raise InputError("the model of --init has its own width and depth; leave those options out")
    if formulas and not inherited.reads_formulas:
        raise InputError("the model of --init reads structures; start from 'shipped-formulas'")
    return replace(inherited, extended=inherited.extended or extended)


def _graph_settings(start: Extractor | None, architecture: Architecture) -> GraphSettings:
    if start is not None:
        return start.network.graph
    return FORMULA_GRAPH if architecture.reads_formulas else GraphSettings()
