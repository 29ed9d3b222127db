"""How far off a network's prediction may be: conformal intervals of varying width.

A prediction is doubtful where the training crystals are far away, where its nearest ones have other
labels, or where the network fitted even them badly. A regression on the validation crystals weighs
these signs, and its scale is then set so that 90% of those crystals lie inside.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad, silu

from matexplore.features.cgcnn.batch import OCCUPANTS, PackedGraphs

_COVERAGE = 0.9  # the share of the validation crystals that lie inside their intervals
_UNUSUAL = 0.97  # the quantile of their half-widths, above which a prediction is called unsure
_RARE = 0.005  # of the crystals that hold the commonest element
FEWEST_TO_CALIBRATE = 19  # validation values, to calibrate a label
_FLOOR = 0.02  # of a label's sd; smaller errors count as alike
_SHRINKAGE = 5.0  # the ridge penalty of the regression

# The training crystals are remembered by principal components of their hidden features.
_MOST_REMEMBERED = 100_000
AXES = 48
FORMULA_AXES = 32  # each costs a byte for every training crystal, and formulas vary in fewer ways
_STEP = 1 / 16  # to which each number is rounded, so that it takes one byte
_GAP = -128  # the byte of a missing label
_NEIGHBORS = 16
_CHUNK = 256  # crystals whose distances from all the remembered ones are held at once

# The small network that learns the training errors.
_WIDTH = 128
_BATCH = 512
_PASSES = 10


class NetworkOutput(NamedTuple):
    """What a network makes of some crystals.

    hidden: (n, width); standard: (n, labels), the predictions before their scales are restored;
    elements: (n, 119), from `elements_of`.
    """

    hidden: Tensor
    standard: Tensor
    elements: Tensor

    def take(self, rows: Tensor | slice) -> "NetworkOutput":
        return NetworkOutput(self.hidden[rows], self.standard[rows], self.elements[rows])


def elements_of(graphs: PackedGraphs) -> Tensor:
    """(graphs, 119), on the CPU: whether each has the element of that atomic number."""
    has_element = torch.zeros(len(graphs), 119, dtype=torch.bool, device="cpu")
    owners = torch.repeat_interleave(graphs.sizes[:, OCCUPANTS])
    has_element[owners, graphs.tensors["atomic_number"].long().cpu()] = True
    return has_element


@dataclass(frozen=True)
class ErrorBars:
    """The fitted error bars. All tensors are on the CPU, and labels on their standardised scale.

    The training crystals are remembered by their `places`: (n, axes), which are (hidden - `center`)
    @ `axes`, and by their `labels`: (n, labels). `floors` are the outputs below which a label stays
    zero. `inner` and `outer` are a small network for the training errors, `weights`:
    (labels, signs) the regression, and `unusual` the half-width of the first label that few
    crystals exceed.

    The fields' names are part of the model file's format.
    """

    center: Tensor
    axes: Tensor
    places: Tensor
    labels: Tensor
    floors: Tensor
    element_counts: Tensor
    inner: Tensor
    outer: Tensor
    weights: Tensor
    unusual: Tensor

    @classmethod
    def fit(
        cls,
        training: tuple[NetworkOutput, Tensor],
        validation: tuple[NetworkOutput, Tensor],
        floors: Sequence[float],
        axis_count: int = AXES,
    ) -> Self | None:
        """Fit the error bars, or return None if the first label has too few validation values.

        Each part comes with its true labels: (n, labels), with NaN for gaps.
        """
        known, known_labels = training
        unseen, truths = validation
        if int(truths[:, 0].isfinite().sum()) < FEWEST_TO_CALIBRATE:
            return None
        bars = cls._remembering(known, known_labels, truths.new_tensor(floors), axis_count)
        weights = [bars._calibrated(unseen, truths[:, n], label=n) for n in range(len(floors))]
        bars = replace(bars, weights=torch.stack(weights))
        return replace(bars, unusual=bars.half_widths(unseen, count=1).quantile(_UNUSUAL))

    def after_refit(self, known: NetworkOutput, labels: Tensor) -> Self:
        """The error bars of a network that has since learnt these crystals too.

        The signs of doubt keep their weights.
        """
        bars = self._remembering(known, labels, self.floors, axis_count=self.axes.shape[1])
        return replace(bars, weights=self.weights, unusual=self.unusual)

    @classmethod
    def _remembering(
        cls, known: NetworkOutput, labels: Tensor, floors: Tensor, axis_count: int
    ) -> Self:
        """Error bars that remember these training crystals, and lack `weights` and `unusual`."""
        hidden = known.hidden.double()
        generator = torch.Generator("cpu").manual_seed(0)
        variances, axes = torch.linalg.eigh(hidden.T.cov())  # in rising order
        variances = variances[-axis_count:]
        axes = axes[:, -axis_count:]
        axes = (axes / (variances + 1e-4 * variances.mean() + 1e-12).sqrt()).float()
        kept = torch.randperm(len(hidden), generator=generator, device="cpu")[:_MOST_REMEMBERED]
        center = known.hidden.mean(0)
        unset = axes.new_zeros(0)
        bars = cls(
            center=center,
            axes=axes,
            places=_quantized((known.hidden[kept] - center) @ axes),
            labels=_quantized(labels[kept]),
            floors=floors,
            element_counts=known.elements.sum(0),
            inner=unset,
            outer=unset,
            weights=unset,
            unusual=unset,
        )
        return bars._with_training_errors(known, labels, generator)

    def half_widths(self, output: NetworkOutput, count: int) -> Tensor:
        """(n, count): the half-widths of the intervals of the first `count` labels.

        They are NaN for a label with too few validation values.
        """
        widths = torch.full_like(output.standard[:, :count], torch.nan)
        for label in range(count):
            if self.weights[label].isfinite().all():
                widths[:, label] = (self._doubt_signs(output, label) @ self.weights[label]).exp()
        return widths

    def is_unsure(self, output: NetworkOutput, widths: Tensor) -> Tensor:
        """(n,): True where the first label's widths: (n,) are unusual, or all elements are rare.

        The validation set has too few crystals of rare elements alone to calibrate their intervals.
        """
        is_common = self.element_counts >= _RARE * self.element_counts.max()
        return (widths > self.unusual) | ~(output.elements & is_common).any(1)

    def _place(self, output: NetworkOutput) -> Tensor:
        return (output.hidden - self.center) @ self.axes

    def _inputs(self, output: NetworkOutput) -> Tensor:
        """(n, any): what the small network reads, ending in a constant."""
        standard = output.standard
        is_at_floor = standard <= self.floors
        parts = [self._place(output), standard, is_at_floor, 3.0 * output.elements]
        return pad(torch.cat(parts, dim=1).clamp(-8, 8), (0, 1), value=1)

    def _with_training_errors(
        self, known: NetworkOutput, labels: Tensor, generator: torch.Generator
    ) -> Self:
        """These error bars, with a small network fitted to the log scale of the training errors."""
        x = self._inputs(known)
        errors = (known.standard.maximum(self.floors) - labels).abs()
        inner = torch.randn(x.shape[1], _WIDTH, generator=generator, device="cpu") / x.shape[1]
        outer = x.new_zeros(_WIDTH + 1, labels.shape[1])
        level = errors.nanmean(0) + _FLOOR
        outer[-1] = level.log().nan_to_num()

        def loss() -> Tensor:
            rows = torch.randint(len(x), (_BATCH,), generator=generator, device="cpu")
            return _laplace_loss(_perceptron(x[rows], inner, outer), errors[rows]) / _BATCH

        _descend(loss, [inner, outer], steps=_PASSES * len(x) // _BATCH + 1, rate=4e-3)
        return replace(self, inner=inner, outer=outer)

    def _doubt_signs(self, output: NetworkOutput, label: int) -> Tensor:
        """(n, signs): the logarithms of the signs of doubt, and a constant."""
        raw = output.standard[:, label]
        floor = self.floors[label]
        predicted = raw.maximum(floor)
        distances, neighbor_labels = self._nearest(output, label)
        misses = neighbor_labels - predicted[:, None]
        rarity = (output.elements / (self.element_counts + 1)).sum(1) * 100
        sizes = [
            distances.mean(1),
            distances[:, 0],
            misses.abs().mean(1),
            misses[:, :3].abs().mean(1),
            misses.mean(1).abs(),
            (predicted - floor).nan_to_num(posinf=0),  # how far it lies above the floor
            predicted - raw,  # and how far below
            rarity,
            output.elements.sum(1),
        ]
        log_training_error = _perceptron(self._inputs(output), self.inner, self.outer)[:, label]
        logs = (torch.stack(sizes, dim=1) + 2 * _FLOOR).log()
        return torch.column_stack([logs, log_training_error, torch.ones_like(log_training_error)])

    def _nearest(self, output: NetworkOutput, label: int) -> tuple[Tensor, Tensor]:
        """The distances and values (n, neighbours) of the nearest training crystals with a label.

        The nearest comes first.
        """
        has_label = self.labels[:, label] != _GAP
        places = self.places[has_label] * _STEP
        values = self.labels[has_label, label] * _STEP
        queries = self._place(output)
        count = min(_NEIGHBORS, len(places))
        squared_norms = places.square().sum(1)
        # Of |p - q|^2 = |p|^2 - 2 p q + |q|^2, the last term does not change the order.
        partial_squares = []
        rows = []
        for chunk in queries.split(_CHUNK):
            nearest = torch.addmm(squared_norms, chunk, places.T, alpha=-2).topk(
                count, largest=False
            )
            partial_squares.append(nearest.values)
            rows.append(nearest.indices)
        squares = torch.cat(partial_squares) + queries.square().sum(1, keepdim=True)
        return squares.clamp(min=0).sqrt(), values[torch.cat(rows)]

    def _calibrated(self, unseen: NetworkOutput, truths: Tensor, label: int) -> Tensor:
        """(signs,): the weights that give the logarithm of the half-width."""
        has_label = truths.isfinite()
        count = int(has_label.sum())
        if count < FEWEST_TO_CALIBRATE:
            any_signs = self._doubt_signs(unseen.take(slice(1)), label=0)[0]
            return torch.full_like(any_signs, torch.nan)
        unseen = unseen.take(has_label)
        signs = self._doubt_signs(unseen, label)
        errors = (unseen.standard[:, label].maximum(self.floors[label]) - truths[has_label]).abs()
        weights = torch.zeros_like(signs[0])
        level = (errors.mean() + _FLOOR).log()
        centered = signs - pad(signs[:, :-1].mean(0), (0, 1))

        def loss() -> Tensor:
            penalty = _SHRINKAGE * weights[:-1].square().sum()
            return (_laplace_loss(centered @ weights + level, errors) + penalty) / count

        _descend(loss, [weights], steps=300, rate=0.05)
        # Split conformal prediction: the constant is set so that enough crystals lie inside.
        scores = (errors + 1e-6).log() - signs @ weights
        weights[-1] += scores.kthvalue(math.ceil(_COVERAGE * (count + 1))).values
        return weights


def _quantized(values: Tensor) -> Tensor:
    return (values / _STEP).round().clamp(-127, 127).nan_to_num(_GAP).to(torch.int8)


def _perceptron(x: Tensor, inner: Tensor, outer: Tensor) -> Tensor:
    """One hidden layer. The last row of `outer` is the bias."""
    return torch.addmm(outer[-1], silu(x @ inner), outer[:-1]).clamp(-8, 4)


def _laplace_loss(log_scales: Tensor, errors: Tensor) -> Tensor:
    """The negative log-likelihood of the absolute errors, of which NaN are left out."""
    losses = log_scales + (errors.nan_to_num() + _FLOOR) * (-log_scales).exp()
    return (losses * errors.isfinite()).sum()


@torch.enable_grad()
def _descend(loss: Callable[[], Tensor], tensors: list[Tensor], steps: int, rate: float) -> None:
    """Adam, in place, at a rate that falls to zero."""
    optimizer = torch.optim.Adam([tensor.requires_grad_() for tensor in tensors], rate)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = rate * (1 - step / steps)
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    for tensor in tensors:
        tensor.requires_grad_(False)
        tensor.grad = None
