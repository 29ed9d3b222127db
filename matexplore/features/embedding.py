"""Any function of structures as features, such as a hidden layer of a foundation model."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from matexplore.display import label_of
from matexplore.errors import InputError
from matexplore.features.base import FEATURES, Block

if TYPE_CHECKING:
    from pymatgen.core import Structure


class Embedding:
    """A featuriser from `function`, which takes a list of pymatgen Structures and returns an array
    or tensor (n, any). It is called on `batch_size` structures at a time.

    With `dim`, only that many principal components are kept. `label` names it in the campaign file.
    """

    def __init__(
        self,
        function: Callable[[list["Structure"]], Any],
        *,
        dim: int | None = None,
        label: str | None = None,
        batch_size: int = 256,
    ) -> None:
        if not callable(function) or batch_size < 1 or (dim is not None and dim < 1):
            raise InputError(
                "an Embedding needs a function, and a dim and batch_size of at least 1"
            )
        self.function = function
        self.dim = dim
        self.batch_size = batch_size
        self.label = label or label_of(function)
        self._projection: dict[str, np.ndarray] = {}

    def fit_transform(self, structures: Iterable["Structure"]) -> dict[str, Block]:
        values = self._values(structures)
        self._projection = {}
        if self.dim is not None and self.dim < values.shape[1] and np.isfinite(values).all():
            import torch

            from matexplore.features.pca import Projection

            fitted = Projection.fit(torch.from_numpy(values), self.dim)
            self._projection = {"mean": fitted.mean.numpy(), "axes": fitted.axes.numpy().copy()}
        return self._blocks(values)

    def transform(self, structures: Iterable["Structure"]) -> dict[str, Block]:
        return self._blocks(self._values(structures))

    def state(self) -> dict[str, bytes]:
        from safetensors.numpy import save

        return {"projection": save(self._projection)} if self._projection else {}

    def restore(self, state: Mapping[str, bytes]) -> None:
        from safetensors.numpy import load

        self._projection = load(state["projection"]) if "projection" in state else {}

    def _values(self, structures: Iterable["Structure"]) -> np.ndarray:
        parts = []
        stream = iter(structures)
        while chunk := list(islice(stream, self.batch_size)):
            values = Block.of(self.function(chunk)).values
            parts.append(values)
            if values.shape != (len(chunk), parts[0].shape[1]):
                raise InputError(
                    f"{self.label} gave the shape {values.shape} for {len(chunk)} structures; "
                    "return one row for each, and always the same number of columns"
                )
        return np.vstack(parts)

    def _blocks(self, values: np.ndarray) -> dict[str, Block]:
        if self._projection:
            if values.shape[1] != len(self._projection["mean"]):
                raise InputError(f"{self.label} gives other columns than when the pool was made")
            values = (values - self._projection["mean"]) @ self._projection["axes"]
        return {FEATURES: Block.of(values)}
