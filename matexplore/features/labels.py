"""The labels that a network learns, each on a scale of its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

_MAX_EXPONENT = 80  # float32 ends at e^88


@dataclass(frozen=True)
class LabelScaling:
    """How the network's output becomes a label in its own units: mean + sd * output.

    With `log`, that is the label's logarithm. With `nonnegative`, it is cut at zero.
    """

    name: str
    mean: float
    sd: float
    nonnegative: bool
    log: bool = False

    @classmethod
    def fit(cls, name: str, labels: Tensor) -> Self:
        """From the training values: (crystals,), with NaN for gaps.

        A positive label is learnt as its logarithm if it spans a factor of ten and that is less
        skewed, as with moduli and conductivities.
        """
        values = labels[labels.isfinite()].double()
        is_wide = bool(values.min() > 0 and values.max() > 10 * values.min())
        log = is_wide and _skew(values.log()) < _skew(values)
        nonnegative = bool(values.min() >= 0) and not log
        values = values.log() if log else values
        sd = float(values.std(correction=0)) or 1.0
        return cls(name, mean=float(values.mean()), sd=sd, nonnegative=nonnegative, log=log)

    def standardize(self, labels: Tensor) -> Tensor:
        """The outputs (crystals,) that the network should give for labels: (crystals,)."""
        return ((labels.log() if self.log else labels) - self.mean) / self.sd

    def restore(self, output: Tensor) -> Tensor:
        """Labels (crystals,) in their own units, from the network's output: (crystals,)."""
        labels = self.mean + self.sd * output
        if self.log:
            return labels.clamp(max=_MAX_EXPONENT).exp()
        return labels.clamp(min=0) if self.nonnegative else labels

    def can_hold(self, labels: Tensor) -> bool:
        """Whether it can give all of labels: (crystals,), which has NaN for gaps."""
        if self.log:
            return not (labels <= 0).any()
        return not (self.nonnegative and (labels < 0).any())

    def times(self, factor: float) -> Self:
        """The scaling that makes a label so many times as large from the same output."""
        if self.log:
            return replace(self, mean=self.mean + math.log(factor))
        return replace(self, mean=self.mean * factor, sd=self.sd * factor)

    @property
    def floor(self) -> float:
        """The output below which the label stays zero."""
        return -self.mean / self.sd if self.nonnegative else -torch.inf


def standardized(scalings: Sequence[LabelScaling], labels: Tensor) -> Tensor:
    """(crystals, scalings), from labels: (crystals, as many or fewer).

    The missing labels become gaps, and so does a value that a log scale cannot hold.
    """
    labels = pad(labels, (0, len(scalings) - labels.shape[1]), value=torch.nan)
    columns = [scaling.standardize(labels[:, n]) for n, scaling in enumerate(scalings)]
    outputs = torch.stack(columns, dim=1)
    return outputs.where(outputs.isfinite(), torch.nan)


def restored(scalings: Sequence[LabelScaling], outputs: Tensor) -> Tensor:
    """The labels in their own units, from the network's outputs: (crystals, labels)."""
    columns = [scaling.restore(outputs[:, n]) for n, scaling in enumerate(scalings)]
    return torch.stack(columns, dim=1)


def _skew(values: Tensor) -> float:
    """The absolute value of the skewness."""
    z = (values - values.mean()) / values.std(correction=0)
    return abs(float(z.pow(3).mean()))
