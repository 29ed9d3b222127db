"""Adachi 2021, Algorithm 1, steps 3 to 5: from structures to a few features each."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Self

import pandas as pd
import torch
from pymatgen.core import Element
from torch import Tensor

from matexplore.crystals.read import Structures, listed, roots
from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError
from matexplore.features import tensorfile
from matexplore.features.cgcnn.batch import PackedGraphs
from matexplore.features.cgcnn.cache import Crystal
from matexplore.features.cgcnn.extractor import Extractor, shipped_checkpoint
from matexplore.features.cgcnn.read_graphs import iter_crystals
from matexplore.features.composition import describe
from matexplore.features.pca import Projection, check_dim
from matexplore.files import PathLike, check_output, write_bytes

log = logging.getLogger(__name__)

_CHUNK = 512  # crystals whose graphs are in memory at once
_WEIGHTS = "model/"  # begins the names of the model's tensors in a projection file


@dataclass(frozen=True)
class Outputs:
    """hidden: (ids, width) and predictions: (ids,) from an extractor; descriptors: (ids, any)."""

    ids: list[str]
    hidden: Tensor
    predictions: Tensor
    descriptors: Tensor

    @classmethod
    def of(
        cls, crystals: Iterable[tuple[str, Crystal]], extractor: Extractor, device: Device
    ) -> Self:
        """Run the extractor over ids and crystals from `iter_crystals`, a chunk at a time."""
        extractor.network.to(resolve_device(device))
        ids, results, numbers, stream = [], [], set[int](), iter(crystals)
        while chunk := dict(islice(stream, _CHUNK)):
            graphs = PackedGraphs.of(crystal.graph for crystal in chunk.values())
            ids += list(chunk)
            numbers.update(graphs.tensors["atomic_number"].unique().tolist())
            volumes = torch.tensor(
                [c.volume for c in chunk.values()], dtype=torch.float64, device="cpu"
            )
            described = describe(graphs.batch(torch.arange(len(graphs), device="cpu")), volumes)
            results.append((*extractor.run(graphs), described))
        if unseen := numbers.difference(extractor.training.get("atomic_numbers", numbers)):
            names = ", ".join(Element.from_Z(number).symbol for number in sorted(unseen))
            log.warning("the model was not trained on %s; distrust crystals with them", names)
        return cls(ids, *map(torch.cat, zip(*results, strict=True)))

    def table(self, projection: Projection) -> pd.DataFrame:
        """The projected features by id, in columns pc1, pc2 and so on."""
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
    force: bool = False,
) -> pd.DataFrame:
    """The first `dim` principal components of the model's last hidden layer, indexed by id.

    The components are fitted to these structures, unless `projection` names a file that
    `save_projection` wrote earlier: then they land in that space, with its number of columns.
    That file holds its own model, so `model` is then not needed.
    Without `force`, `save_projection` replaces nothing but an earlier projection.
    """
    check_dim(dim)
    if save_projection:
        check_output(save_projection, tensorfile.output("projection"), [model], force)
    structures = listed(structures)
    if projection:
        chosen = Extractor.load(model, roots(structures)) if model else None
        reused, extractor = _read_projection(projection, chosen)
    else:
        reused, extractor = None, Extractor.load(model, roots(structures))
    embedding = Outputs.of(iter_crystals(structures, extractor.network.graph), extractor, device)
    used = reused or Projection.fit(embedding.hidden, dim)
    if save_projection:
        content = _projection_file(used, extractor)
        write_bytes(save_projection, content, tensorfile.output("projection"), force)
    return embedding.table(used)


def predict(
    structures: Structures, *, model: PathLike | None = None, device: Device = None
) -> pd.Series:
    """The label that the model was trained on, indexed by id; by default a DFT gap in eV."""
    structures = listed(structures)
    extractor = Extractor.load(model, roots(structures))
    embedding = Outputs.of(iter_crystals(structures, extractor.network.graph), extractor, device)
    index = pd.Index(embedding.ids, name="id")
    return pd.Series(embedding.predictions.cpu().numpy(), index=index, name="prediction")


def projection_bytes(projection: Projection, extractor: Extractor) -> bytes:
    """The projection as a campaign stores it, beside its model: version 1, which has no weights."""
    tensors = {"mean": projection.mean, "axes": projection.axes}
    header = {"format_version": 1, "model": extractor.fingerprint()}
    return tensorfile.pack("projection", tensors, header)


def _projection_file(projection: Projection, extractor: Extractor) -> bytes:
    weights, settings = extractor.contents()
    tensors = {"mean": projection.mean, "axes": projection.axes}
    tensors |= {_WEIGHTS + name: tensor for name, tensor in weights.items()}
    header = {"model": extractor.fingerprint(), "model_settings": settings}
    return tensorfile.pack("projection", tensors, header)


def _read_projection(path: PathLike, chosen: Extractor | None) -> tuple[Projection, Extractor]:
    """The projection and its model, which must be the `chosen` one, if there is one."""
    tensors, settings = tensorfile.read("projection", path)
    candidates: Iterable[Extractor]
    fault = "was fitted to another model's features; give that with --model"
    if "model_settings" not in settings:  # version 1 only names its model, maybe a shipped one
        earlier = shipped_checkpoint().parent.glob("earlier/*.safetensors")
        shipped = map(Extractor.load, [shipped_checkpoint(), *earlier])
        candidates = [chosen] if chosen else shipped
    elif chosen:
        candidates = [chosen]
        fault = "was fitted to another model's features, and holds that model; leave out --model"
    else:
        weights = {
            k.removeprefix(_WEIGHTS): t for k, t in tensors.items() if k.startswith(_WEIGHTS)
        }
        candidates = [Extractor.from_contents(weights, settings["model_settings"], path)]
        fault = "the model in it is damaged; restore the file, or give that model with --model"
    for candidate in candidates:
        if settings.get("model") == candidate.fingerprint():
            return Projection(tensors["mean"], tensors["axes"]), candidate
    raise InputError(f"{path}: {fault}")
