"""Adachi 2021, Algorithm 1, steps 3 to 5: from structures to a few features each."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import pandas as pd
from pymatgen.core import Element, Structure
from torch import Tensor
from torch_geometric.data import Data

from matexplore.crystals.reading import Structures, iter_structures
from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError
from matexplore.features import tensorfile
from matexplore.features.extractor import Extractor
from matexplore.features.graph import crystal_graph
from matexplore.features.pca import Projection, check_dim
from matexplore.files import PathLike, check_output, write_bytes
from matexplore.progress import track

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Embedding:
    """What an extractor makes of some structures. hidden: (ids, width); predictions: (ids,)"""

    extractor: Extractor
    ids: list[str]
    hidden: Tensor
    predictions: Tensor

    @classmethod
    def of(
        cls, structures: Iterable[tuple[str, Structure]], extractor: Extractor, device: Device
    ) -> Self:
        network, ids, numbers = extractor.network.to(resolve_device(device)), [], set[int]()

        def graphs() -> Iterator[Data]:
            for name, structure in track(structures, "Featurising"):
                graph = crystal_graph(structure, network.graph)
                ids.append(name)
                numbers.update(graph.atomic_number.tolist())
                yield graph

        hidden, predictions = extractor.run(graphs())
        if unseen := numbers.difference(extractor.training.get("atomic_numbers", numbers)):
            listed = ", ".join(Element.from_Z(number).symbol for number in sorted(unseen))
            log.warning("the model was not trained on %s; distrust crystals with them", listed)
        return cls(extractor, ids, hidden, predictions)

    def table(self, projection: Projection) -> pd.DataFrame:
        values = projection(self.hidden).cpu().numpy()
        names = [f"pc{number}" for number in range(1, values.shape[1] + 1)]
        return pd.DataFrame(values, index=pd.Index(self.ids, name="id"), columns=names)


def featurize(
    structures: Structures,
    *,
    model: PathLike | None = None,
    dim: int = 12,
    projection: PathLike | None = None,
    save_projection: PathLike | None = None,
    device: Device = None,
) -> pd.DataFrame:
    """The first `dim` principal components of the model's last hidden layer, indexed by id.

    The components are fitted to these structures, unless `projection` names a file that
    `save_projection` wrote earlier: then they land in that space, with its number of columns.
    """
    check_dim(dim)
    if save_projection:
        check_output(save_projection)
    extractor = Extractor.load(model)
    reused = _read_projection(projection, extractor) if projection else None
    embedding = Embedding.of(iter_structures(structures), extractor, device)
    used = reused or Projection.fit(embedding.hidden, dim)
    if save_projection:
        write_bytes(save_projection, projection_bytes(used, extractor))
    return embedding.table(used)


def predict(
    structures: Structures, *, model: PathLike | None = None, device: Device = None
) -> pd.Series:
    """The label that the model was trained on, indexed by id; by default a DFT gap in eV."""
    embedding = Embedding.of(iter_structures(structures), Extractor.load(model), device)
    index = pd.Index(embedding.ids, name="id")
    return pd.Series(embedding.predictions.cpu().numpy(), index=index, name="prediction")


def projection_bytes(projection: Projection, extractor: Extractor) -> bytes:
    tensors = {"mean": projection.mean, "axes": projection.axes}
    return tensorfile.pack("projection", tensors, {"model": extractor.fingerprint()})


def _read_projection(path: PathLike, extractor: Extractor) -> Projection:
    tensors, settings = tensorfile.read("projection", path)
    if settings.get("model") != extractor.fingerprint():
        raise InputError(f"{path}: was fitted to another model's features; give that with --model")
    return Projection(tensors["mean"], tensors["axes"])
