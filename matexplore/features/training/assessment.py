"""What follows the training: fitting the error bars, and testing every label."""

from dataclasses import replace

import torch
from torch import Tensor

from matexplore.features.cgcnn.batch import PackedGraphs
from matexplore.features.cgcnn.extractor import Extractor
from matexplore.features.error_bars import ErrorBars, Outcome, elements_of
from matexplore.features.labels import restored, standardized
from matexplore.features.training.loop import LabelledGraphs


def assessed(
    extractor: Extractor, training: LabelledGraphs, validation: LabelledGraphs, test: LabelledGraphs
) -> Extractor:
    """With error bars, and with each label's figures on the test part in `training["test"]`.

    Those are the count, the mean absolute error, that of guessing the training mean, the share
    inside the 90% intervals, and the error of the tenth with the widest over that of the rest.
    """
    labels = extractor.labels
    bars = ErrorBars.fit(
        training=_beside_labels(extractor, training),
        validation=_beside_labels(extractor, validation),
        floors=[label.floor for label in labels],
    )
    outcome = _outcome(extractor, test)
    truths = test.labels.cpu()
    widths = bars.half_widths(outcome, len(labels)) if bars else outcome.standard * torch.nan
    low, middle, high = (
        restored(labels, outcome.standard + side * widths.nan_to_num()) for side in (-1, 0, 1)
    )
    guesses = training.labels.cpu().nanmean(0)
    figures = {}
    for n, label in enumerate(labels[: truths.shape[1]]):
        has = truths[:, n].isfinite()
        truth = truths[has, n]
        ends = (low[has, n], high[has, n])
        errors = (middle[has, n] - truth).abs()
        widest = (ends[1] - ends[0]).argsort(descending=True).tensor_split([len(truth) // 10])
        inside = ((ends[0] <= truth) & (truth <= ends[1])).float()
        ratios = errors[widest[0]] / errors[widest[1]].mean()
        has_bars = widths[0, n].isfinite()
        figures[label.name] = {
            "count": len(truth),
            "mae": _mean(errors),
            "mae_of_mean": _mean((guesses[n] - truth).abs()),
            "coverage": _mean(inside) if has_bars else None,
            "widest_tenth": _mean(ratios) if has_bars else None,
        }
    return replace(extractor, training=extractor.training | {"test": figures}, error_bars=bars)


def with_bars_refitted(extractor: Extractor, examples: LabelledGraphs) -> Extractor:
    """After the network has been trained on these, its error bars must remember them."""
    if extractor.error_bars is None:
        return extractor
    bars = extractor.error_bars.after_refit(*_beside_labels(extractor, examples))
    return replace(extractor, error_bars=bars)


def _beside_labels(extractor: Extractor, examples: LabelledGraphs) -> tuple[Outcome, Tensor]:
    return _outcome(extractor, examples), standardized(
        extractor.labels, examples.labels.cpu()
    ).float()


@torch.no_grad()
def _outcome(extractor: Extractor, examples: LabelledGraphs) -> Outcome:
    hidden = extractor.features(graphs := PackedGraphs.of(examples.graphs))
    return Outcome(hidden.cpu(), extractor.network.output(hidden).cpu(), elements_of(graphs))


def _mean(values: Tensor) -> float | None:
    return float(mean) if (mean := values.mean()).isfinite() else None
