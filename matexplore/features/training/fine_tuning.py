"""Where a network begins when it is trained from another one, and what it keeps of that."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from matexplore.features.cgcnn.extractor import Extractor
from matexplore.features.cgcnn.network import CGCNN, Architecture
from matexplore.features.labels import LabelScaling, restored
from matexplore.features.training.loop import LabelledGraphs

# The start's outputs have a variance of 1 over its own data. One that varies by less than this
# among the new crystals is mostly noise there, and must not get a large weight.
_LEAST_VARIANCE = 0.01


@torch.no_grad()
def adapted(
    start: Extractor,
    architecture: Architecture,
    names: Sequence[str],
    training: LabelledGraphs,
    generator: torch.Generator,
) -> Extractor:
    """A copy of `start` that predicts the labels `names`, as well as it can without training.

    `training` has values for the first of them, and the rest are labels that the start knows. A
    known label keeps its output and its scale. Any other begins as the mixture of the start's
    outputs that fits it best.
    """
    old = start.network
    outputs = old.output(start.features(training.graphs)).cpu()
    known = [label.name for label in start.labels]
    scalings = []
    # Each new output is a weighted sum of the old ones, plus a constant in the last column.
    mixtures = torch.zeros(len(names), len(known) + 1, device="cpu")
    for row, name in enumerate(names):
        is_given = row < training.labels.shape[1]
        values = training.labels[:, row] if is_given else outputs.new_empty(0)
        if name in known and start.labels[known.index(name)].can_hold(values):
            column = known.index(name)
            scalings.append(_in_unit_of(values, start.labels[column], outputs[:, column]))
            mixtures[row, column] = 1
        else:
            scaling = LabelScaling.fit(name, values)
            scalings.append(scaling)
            mixtures[row] = _regression(outputs, scaling.standardize(values))

    network = CGCNN(old.element_table, old.graph, replace(architecture, labels=len(names)))
    network.initialize(generator)
    weights = old.state_dict()
    coefficients = mixtures[:, :-1]
    constants = mixtures[:, -1]
    weights["output.weight"] = coefficients @ old.output.weight
    weights["output.bias"] = coefficients @ old.output.bias + constants
    network.load_state_dict(weights, strict=False)  # an extended network has further layers
    return Extractor(network, scalings)


@torch.no_grad()
def with_own_predictions(extractor: Extractor, examples: LabelledGraphs) -> LabelledGraphs:
    """The labels that the examples lack take the network's present predictions as their values.

    Training then holds those predictions in place (Li and Hoiem 2016, Learning without forgetting).
    """
    given = examples.labels.shape[1]
    if given == len(extractor.labels):
        return examples
    outputs = extractor.network.output(extractor.features(examples.graphs)).cpu()
    predictions = restored(extractor.labels, outputs)[:, given:]
    return replace(examples, labels=torch.cat([examples.labels, predictions], dim=1))


def _in_unit_of(values: Tensor, scaling: LabelScaling, outputs: Tensor) -> LabelScaling:
    """The scaling in the unit of these values, such as meV for eV, if that halves its error."""
    rows = values.isfinite().nonzero()[:, 0]
    truths = values[rows]
    predictions = scaling.restore(outputs[rows])
    factor = float(truths.abs().sum() / predictions.abs().sum())
    error = (predictions - truths).abs().sum()
    rescaled_error = (factor * predictions - truths).abs().sum()
    is_better = rescaled_error < error / 2
    return scaling.times(factor) if factor > 0 and is_better else scaling


def _regression(outputs: Tensor, targets: Tensor) -> Tensor:
    """(columns + 1,): ridge weights and a constant, from outputs: (n, columns) to targets: (n,)."""
    has_target = targets.isfinite()
    x = outputs[has_target].double()
    y = targets[has_target].double()
    centered = x - x.mean(0)
    penalties = centered.square().mean(0).clamp(min=_LEAST_VARIANCE)  # as much as one crystal
    gram = centered.T @ centered + penalties.diag()
    weights = torch.linalg.solve(gram, centered.T @ y)
    constant = y.mean() - x.mean(0) @ weights
    return torch.cat([weights, constant[None]]).float()
