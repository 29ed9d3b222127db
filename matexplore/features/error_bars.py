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

_COVERAGE, _UNUSUAL = 0.9, 0.97  # shares of the validation crystals
_RARE = 0.005  # of the crystals that hold the commonest element
_FEWEST = 19  # validation values, to calibrate a label
_MOST_REMEMBERED = 100_000
_AXES = 48
_NEIGHBORS = 16
_CHUNK = 256
_STEP, _GAP = 1 / 16, -128  # of what is remembered, which takes a byte a number
_FLOOR = 0.02  # of a label's sd; smaller errors count as alike
_WIDTH = 128
_BATCH = 512
_PASSES = 10
_SHRINKAGE = 5.0


class Outcome(NamedTuple):
    """Of some crystals. standard: (n, labels) are predictions, before their scales are restored.

    hidden: (n, width); elements: (n, 119), from `elements_of`.
    """

    hidden: Tensor
    standard: Tensor
    elements: Tensor


def elements_of(graphs: PackedGraphs) -> Tensor:
    """(graphs, 119), on the CPU: whether each has the element of that atomic number."""
    held = torch.zeros(len(graphs), 119, dtype=torch.bool, device="cpu")
    owners = torch.repeat_interleave(graphs.sizes[:, OCCUPANTS])
    held[owners, graphs.tensors["atomic_number"].long().cpu()] = True
    return held


@dataclass(frozen=True)
class ErrorBars:
    """All on the standardised scale of the labels, and on the CPU.

    The training crystals are remembered by their `places`: (n, axes) and `labels`: (n, labels).
    `inner` and `outer` are a small network for the training errors, `weights`: (labels, signs) the
    regression, and `unusual` the half-width of the first label that few crystals exceed.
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
        training: tuple[Outcome, Tensor],
        validation: tuple[Outcome, Tensor],
        floors: Sequence[float],
    ) -> Self | None:
        """Each comes with its true labels: (n, labels), with NaN for gaps. None if too few."""
        unseen, truths = validation
        if int(truths[:, 0].isfinite().sum()) < _FEWEST:
            return None
        bars = cls._remembering(*training, floors=truths.new_tensor(floors))
        columns = [bars._calibrated(unseen, truths[:, n], n) for n in range(len(floors))]
        bars = replace(bars, weights=torch.stack(columns))
        return replace(bars, unusual=bars.half_widths(unseen, 1).quantile(_UNUSUAL))

    def after_refit(self, known: Outcome, labels: Tensor) -> Self:
        """For a network that has since learnt these crystals. The signs keep their weights."""
        bars = self._remembering(known, labels, floors=self.floors)
        return replace(bars, weights=self.weights, unusual=self.unusual)

    @classmethod
    def _remembering(cls, known: Outcome, labels: Tensor, floors: Tensor) -> Self:
        """All but the `weights` and `unusual`."""
        hidden = known.hidden.double()
        generator = torch.Generator("cpu").manual_seed(0)
        variances, axes = (part[..., -_AXES:] for part in torch.linalg.eigh(hidden.T.cov()))
        axes = (axes / (variances + 1e-4 * variances.mean() + 1e-12).sqrt()).float()
        kept = torch.randperm(len(hidden), generator=generator, device="cpu")[:_MOST_REMEMBERED]
        center = known.hidden.mean(0)
        unset = axes.new_zeros(0)
        bars = cls(
            center=center,
            axes=axes,
            places=_to_bytes((known.hidden[kept] - center) @ axes),
            labels=_to_bytes(labels[kept]),
            floors=floors,
            element_counts=known.elements.sum(0),
            inner=unset,
            outer=unset,
            weights=unset,
            unusual=unset,
        )
        return bars._with_training_errors(known, labels, generator)

    def half_widths(self, outcome: Outcome, count: int) -> Tensor:
        """(n, count), of the first `count` labels. NaN for one with too few validation values."""
        widths = torch.full_like(outcome.standard[:, :count], torch.nan)
        for label in range(count):
            if self.weights[label].isfinite().all():
                widths[:, label] = (self._signs(outcome, label) @ self.weights[label]).exp()
        return widths

    def is_unsure(self, outcome: Outcome, widths: Tensor) -> Tensor:
        """(n,), for the first label's widths: (n,). The validation set has too few crystals of rare
        elements alone to calibrate their intervals.
        """
        is_common = self.element_counts >= _RARE * self.element_counts.max()
        return (widths > self.unusual) | ~(outcome.elements & is_common).any(1)

    def _place(self, outcome: Outcome) -> Tensor:
        return (outcome.hidden - self.center) @ self.axes

    def _inputs(self, outcome: Outcome) -> Tensor:
        standard = outcome.standard
        parts = self._place(outcome), standard, standard <= self.floors, 3.0 * outcome.elements
        return pad(torch.cat(parts, dim=1).clamp(-8, 8), (0, 1), value=1)

    def _with_training_errors(
        self, known: Outcome, labels: Tensor, generator: torch.Generator
    ) -> Self:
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

    def _signs(self, outcome: Outcome, label: int) -> Tensor:
        """(n, signs): the logarithms of the signs of doubt, and a constant."""
        raw = outcome.standard[:, label]
        has = self.labels[:, label] != _GAP
        places = self.places[has] * _STEP
        values = self.labels[has, label] * _STEP
        here = self._place(outcome)
        count = min(_NEIGHBORS, len(places))
        lengths = places.square().sum(1)
        predicted = raw.maximum(self.floors[label])
        found = (
            torch.addmm(lengths, part, places.T, alpha=-2).topk(count, largest=False)
            for part in here.split(_CHUNK)
        )
        squares, rows = map(torch.cat, zip(*found, strict=True))
        distances = (squares + here.square().sum(1, keepdim=True)).clamp(min=0).sqrt()
        misses = values[rows] - predicted[:, None]
        sizes = [
            distances.mean(1),
            distances[:, 0],
            misses.abs().mean(1),
            misses[:, :3].abs().mean(1),
            misses.mean(1).abs(),
            (predicted - self.floors[label]).nan_to_num(posinf=0),
            (predicted - raw),
            (outcome.elements / (self.element_counts + 1)).sum(1) * 100,
            outcome.elements.sum(1),
        ]
        learnt = _perceptron(self._inputs(outcome), self.inner, self.outer)[:, label]
        logs = (torch.stack(sizes, dim=1) + 2 * _FLOOR).log()
        return torch.column_stack([logs, learnt, torch.ones_like(learnt)])

    def _calibrated(self, unseen: Outcome, truths: Tensor, label: int) -> Tensor:
        """(signs,): the weights that give the logarithm of the half-width."""
        has = truths.isfinite()
        if (count := int(has.sum())) < _FEWEST:
            return torch.nan * self._signs(Outcome(*(part[:1] for part in unseen)), label=0)[0]
        signs = self._signs(unseen := Outcome(*(part[has] for part in unseen)), label)
        errors = (unseen.standard[:, label].maximum(self.floors[label]) - truths[has]).abs()
        weights = torch.zeros_like(signs[0])
        level = (errors.mean() + _FLOOR).log()
        centered = signs - pad(signs[:, :-1].mean(0), (0, 1))

        def loss() -> Tensor:
            penalty = _SHRINKAGE * weights[:-1].square().sum()
            return (_laplace_loss(centered @ weights + level, errors) + penalty) / count

        _descend(loss, [weights], steps=300, rate=0.05)
        scores = (errors + 1e-6).log() - signs @ weights
        weights[-1] += scores.kthvalue(math.ceil(_COVERAGE * (count + 1))).values
        return weights


def _to_bytes(values: Tensor) -> Tensor:
    return (values / _STEP).round().clamp(-127, 127).nan_to_num(_GAP).to(torch.int8)


def _perceptron(x: Tensor, inner: Tensor, outer: Tensor) -> Tensor:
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
        tensor.requires_grad_(False).grad = None
