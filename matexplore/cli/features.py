"""Commands that run or train the network."""

import logging
import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import matexplore
from matexplore.cli import options
from matexplore.cli.numeric import count_option, number_option
from matexplore.cli.printing import emit, print_rows, print_table
from matexplore.outputs import PROJECTION_SUFFIX, Kind, check_outputs
from matexplore.parallel import workers
from matexplore.tables.read import read_tables

log = logging.getLogger(__name__)

_FEATURES = Kind("a table of features")
_HISTORY = Kind("a table of epochs")
_PREDICTIONS = Kind("a table of predictions")


def featurize(
    structures: options.Structures,
    output: options.Output = None,
    model: options.Model = None,
    dim: options.Dim = 12,
    projection: Annotated[
        Path | None, Option(help="Reuse the projection that an earlier run saved.")
    ] = None,
    device: options.Device = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Turn structures into a table of features.

    The PCA projection is saved beside the output, as NAME.projection.safetensors.
    """
    from matexplore.features import tensorfile

    saved = None
    if output and (output.is_file() or not output.exists()):  # and so is no pipe
        saved = output.with_suffix(PROJECTION_SUFFIX)
        if projection and projection.resolve() == saved.resolve():  # it is there already
            saved = None
    outputs = [(output, _FEATURES), (saved, tensorfile.output("projection"))]
    check_outputs(outputs, [*structures, model, projection], force)
    with workers(jobs, scheduler):
        table = matexplore.featurize(
            structures,
            model=model,
            dim=dim,
            projection=projection,
            save_projection=saved,
            device=device,
            force=force,
        )
    emit(table.reset_index(), output, _FEATURES, force)
    remark = f"; saved {saved}" if saved else ""
    log.info("%d structures, %d features%s", len(table), len(table.columns), remark)


def predict(
    structures: Annotated[
        list[str], Argument(help="Structure files or folders; or formulas, or a table of them.")
    ],
    output: options.Output = None,
    every: Annotated[bool, Option("--all", help="Every property that the model knows.")] = False,
    model: options.Model = None,
    device: options.Device = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Predict a DFT band gap in eV, or another model's main label, with its 90% interval."""
    check_outputs([(output, _PREDICTIONS)], [*structures, model], force)
    with workers(jobs, scheduler):
        predictions = matexplore.predict(
            structures, model=model, intervals=True, all=every, device=device
        )
    emit(predictions.reset_index(), output, _PREDICTIONS, force)


def pretrain(
    structures: options.Structures,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    label: Annotated[
        list[str] | None,
        Option(
            help="A key in the files or a table's column (repeatable). The first is the main one."
        ),
    ] = None,
    labels: Annotated[Path | None, Option(help="A table of labels by id.")] = None,
    sheet: options.Sheet = None,
    second_label: Annotated[str | None, Option(help="The same as one more --label.")] = None,
    init: Annotated[
        Path | None, Option(help="Start from a model, a CGCNN .pth.tar, or 'shipped'.")
    ] = None,
    keep_labels: Annotated[
        bool, Option(help="Whether to go on predicting the other labels of --init.")
    ] = True,
    width: Annotated[int | None, count_option(help="Features of an atom; by default 64.")] = None,
    depth: Annotated[int | None, count_option(help="Convolutions; by default 4.")] = None,
    extended: Annotated[
        bool, Option("--extended", help="More layers, as the shipped models have.")
    ] = False,
    formulas: Annotated[
        bool, Option("--formulas", help="Learn from the compositions alone.")
    ] = False,
    epochs: Annotated[int, count_option(help="Passes over the training crystals.")] = 30,
    refit: Annotated[
        int, count_option(help="Further passes over all the crystals, after the test.")
    ] = 0,
    batch_size: Annotated[int, count_option(help="Crystals in one step.")] = 32,
    learning_rate: Annotated[
        float | None, number_option(help="By default 0.003, or 0.0005 with --init.")
    ] = None,
    thin: Annotated[
        int | None, count_option(help="Skip graphs of more edges than this in some epochs.")
    ] = None,
    split: Annotated[
        tuple[float, float, float],
        number_option(metavar="TRAIN VALID TEST", help="Shares for training, validation and test."),
    ] = (70, 15, 15),
    history: Annotated[
        Path | None, Option(help="A table to write, with each epoch's figures.")
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    force: options.Force = False,
) -> None:
    """Train the network on cheap labels.

    If it is interrupted, the same command goes on from the last finished epoch.
    """
    (table,) = read_tables([labels], [sheet] if sheet else None)
    check_outputs([(history, _HISTORY)], [*structures, labels, init, output], force)
    model = matexplore.pretrain(
        structures,
        label,
        output,
        labels=table,
        second_label=second_label,
        init=init,
        keep_labels=keep_labels,
        width=width,
        depth=depth,
        extended=extended,
        formulas=formulas,
        epochs=epochs,
        refit=refit,
        batch_size=batch_size,
        learning_rate=learning_rate,
        thin=thin,
        split=split,
        seed=seed,
        device=device,
        force=force,
    )
    if os.environ.get("RANK", "0") != "0":  # under torchrun, the first process reports
        return
    if history:
        emit(model.history, history, _HISTORY, force)
    record = model.training
    training, validation, test = record["crystals"]
    print_rows(
        [
            ("crystals", f"{training:,} training, {validation:,} validation, {test:,} test"),
            ("best epoch", record["best_epoch"]),
            ("validation MAE", record["validation_mae"]),
            ("test MAE", record["test_mae"]),
        ]
    )
    print()
    print_table([{"label": name, **errors} for name, errors in record["test"].items()])
