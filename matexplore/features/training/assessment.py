"""What follows the training: fitting the error bars, and testing every label."""

import logging
from dataclasses import replace

import torch
from torch import Tensor

from matexplore.features.cgcnn.batch import PackedGraphs
from matexplore.features.cgcnn.extractor import Extractor
from matexplore.features.error_bars import (
    AXES,
    FEWEST_TO_CALIBRATE,
    FORMULA_AXES,
    ErrorBars,
    NetworkOutput,
    elements_of,
)
from matexplore.features.labels import restored, standardized
from matexplore.features.training.loop import LabelledGraphs

log = logging.getLogger(__name__)


def assessed(
    extractor: Extractor, training: LabelledGraphs, validation: LabelledGraphs, test: LabelledGraphs
) -> Extractor:
    """The extractor with error bars, and with each label's test figures in `training["test"]`."""
    labels = extractor.labels
    bars = ErrorBars.fit(
        training=_output_and_targets(extractor, training),
        validation=_output_and_targets(extractor, validation),
        floors=[label.floor for label in labels],
        axis_count=FORMULA_AXES if extractor.network.architecture.reads_formulas else AXES,
    )
    if bars is None:
        message = "the model gets no error bars, since those need %d validation values of %s"
        log.info(message, FEWEST_TO_CALIBRATE, labels[0].name)
    output = _network_output(extractor, test)
    truths = test.labels.cpu()
    widths = bars.half_widths(output, len(labels)) if bars else output.standard * torch.nan
    predicted = restored(labels, output.standard)
    low = restored(labels, output.standard - widths.nan_to_num())
    high = restored(labels, output.standard + widths.nan_to_num())
    training_means = training.labels.cpu().nanmean(0)
    figures = {}
    for n, label in enumerate(labels[: truths.shape[1]]):
        has_label = truths[:, n].isfinite()
        has_bars = widths[0, n].isfinite()
        figures[label.name] = _test_figures(
            truths=truths[has_label, n],
            predicted=predicted[has_label, n],
            intervals=(low[has_label, n], high[has_label, n]) if has_bars else None,
            training_mean=training_means[n],
        )
    return replace(extractor, training=extractor.training | {"test": figures}, error_bars=bars)


def _test_figures(
    truths: Tensor,
    predicted: Tensor,
    intervals: tuple[Tensor, Tensor] | None,
    training_mean: Tensor,
) -> dict[str, float | None]:
    """How well one label is predicted.

    The figures are the count, the mean absolute error, that of guessing the training mean, the
    share inside the 90% intervals, and the error of the tenth with the widest over the rest's.
    """
    errors = (predicted - truths).abs()
    figures = {
        "count": len(truths),
        "mae": _mean(errors),
        "mae_of_mean": _mean((training_mean - truths).abs()),
        "coverage": None,
        "widest_tenth": None,
    }
    if intervals is not None:
        low, high = intervals
        is_inside = (low <= truths) & (truths <= high)
        widest, rest = (high - low).argsort(descending=True).tensor_split([len(truths) // 10])
        figures["coverage"] = _mean(is_inside.float())
        figures["widest_tenth"] = _mean(errors[widest] / errors[rest].mean())
    return figures


def with_bars_refitted(extractor: Extractor, examples: LabelledGraphs) -> Extractor:
    """The extractor with error bars that remember these examples, on which it is now trained."""
    if extractor.error_bars is None:
        return extractor
    output, targets = _output_and_targets(extractor, examples)
    bars = extractor.error_bars.after_refit(output, targets)
    return replace(extractor, error_bars=bars)


def _output_and_targets(
    extractor: Extractor, examples: LabelledGraphs
) -> tuple[NetworkOutput, Tensor]:
    targets = standardized(extractor.labels, examples.labels.cpu()).float()
    return _network_output(extractor, examples), targets


@torch.no_grad()
def _network_output(extractor: Extractor, examples: LabelledGraphs) -> NetworkOutput:
    graphs = PackedGraphs.of(examples.graphs)
    hidden = extractor.features(graphs)
    return NetworkOutput(hidden.cpu(), extractor.network.output(hidden).cpu(), elements_of(graphs))


def _mean(values: Tensor) -> float | None:
    mean = values.mean()
    return float(mean) if mean.isfinite() else None
