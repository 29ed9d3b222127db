"""Adachi 2021, Algorithm 1, steps 3 to 5: from structures to a few features each."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from pymatgen.core import Element
from torch import Tensor

from matexplore.crystals.formulas import amounts_in
from matexplore.crystals.read import Structures, listed, roots
from matexplore.devices import Device, resolve_device, upload
from matexplore.errors import InputError, memory_explained
from matexplore.features import tensorfile
from matexplore.features.base import PREDICTED
from matexplore.features.cgcnn.batch import EDGES, PackedGraphs
from matexplore.features.cgcnn.cache import Crystal
from matexplore.features.cgcnn.extractor import Extractor, shipped_checkpoint
from matexplore.features.cgcnn.formula_graph import formula_graphs
from matexplore.features.cgcnn.read_graphs import iter_crystals
from matexplore.features.composition import describe
from matexplore.features.error_bars import elements_of
from matexplore.features.labels import restored
from matexplore.features.pca import Projection, check_dim
from matexplore.files import PathLike
from matexplore.outputs import check_output, write_bytes

log = logging.getLogger(__name__)

# Crystals whose graphs are in memory at once. The chunks grow from the one size to the other.
_FIRST_CHUNK = 512
_CHUNK = 4096
_WEIGHTS = "model/"  # begins the names of the model's tensors in a projection file


@dataclass(frozen=True)
class Outputs:
    """What an extractor makes of some crystals or formulas.

    hidden: (ids, width); standard: (ids, labels), before each label's scale is restored;
    elements: (ids, 119), from `elements_of`; descriptors: (ids, any), which formulas lack.
    """

    ids: Sequence[str]
    hidden: Tensor
    standard: Tensor
    elements: Tensor
    descriptors: Tensor

    @classmethod
    def of(
        cls, crystals: Iterable[tuple[str, Crystal]], extractor: Extractor, device: Device
    ) -> Self:
        """Run the extractor over ids and crystals from `iter_crystals`, a chunk at a time."""
        ids: list[str] = []

        def chunks(stream: Iterator[tuple[str, Crystal]]) -> Iterator[tuple[PackedGraphs, Tensor]]:
            size = _FIRST_CHUNK
            while chunk := dict(islice(stream, size)):
                ids.extend(chunk)
                size = min(max(len(ids), _FIRST_CHUNK), _CHUNK)
                yield _graphs_and_descriptors(list(chunk.values()), extractor)

        return cls(ids, **_run(chunks(iter(crystals)), extractor, device))

    @classmethod
    def of_formulas(
        cls,
        ids: Sequence[str],
        amounts: Sequence[Mapping[int, float]],
        extractor: Extractor,
        device: Device,
    ) -> Self:
        """Run the extractor over formulas, each of which gives the amount by atomic number."""
        if not extractor.network.architecture.reads_formulas:
            raise InputError(
                "that model reads structures, not formulas; leave out --model, or give one from "
                "`pretrain --formulas`"
            )
        parts = (amounts[n : n + _CHUNK] for n in range(0, len(amounts), _CHUNK))
        chunks = ((formula_graphs(part), torch.empty(len(part), 0, device="cpu")) for part in parts)
        return cls(ids, **_run(chunks, extractor, device))

    def predictions(self, extractor: Extractor) -> dict[str, NDArray[np.float64]]:
        """Each label in its own units: (ids,), under its name in a pool."""
        values = restored(extractor.labels, self.standard).double().numpy()
        return {PREDICTED + label.name: values[:, n] for n, label in enumerate(extractor.labels)}

    def table(self, projection: Projection) -> pd.DataFrame:
        """The projected features by id, in columns pc1, pc2 and so on."""
        values = projection(self.hidden).numpy()
        names = [f"pc{number}" for number in range(1, values.shape[1] + 1)]
        return pd.DataFrame(values, index=pd.Index(self.ids, name="id"), columns=names)


def _graphs_and_descriptors(
    crystals: list[Crystal], extractor: Extractor
) -> tuple[PackedGraphs, Tensor]:
    """The graphs that this extractor reads, and the crystals' descriptors: (crystals, any)."""
    graphs = PackedGraphs.of(crystal.graph for crystal in crystals)
    batch = graphs.cut(torch.arange(len(crystals), device="cpu"))
    volumes = [crystal.volume for crystal in crystals]
    descriptors = describe(batch, torch.tensor(volumes, dtype=torch.float64, device="cpu"))
    if extractor.network.architecture.reads_formulas:
        graphs = formula_graphs([amounts_in(crystal.formula) for crystal in crystals])
    return graphs, descriptors


@memory_explained()
@torch.no_grad()
def _run(
    chunks: Iterable[tuple[PackedGraphs, Tensor]], extractor: Extractor, device: Device
) -> dict[str, Tensor]:
    """The tensors of `Outputs` by name, on the CPU, from graphs and their descriptors.

    How many will come is not known, so a GPU takes over once there has been enough work.
    """
    network = extractor.network
    work = 0.0
    hidden_parts = []
    element_parts = []
    descriptor_parts = []
    for graphs, descriptors in chunks:
        work += network.seconds(int(graphs.sizes[:, EDGES].sum()))
        chosen_device = resolve_device(device, work)
        network.to(chosen_device)
        hidden_parts.append(extractor.features(graphs))
        element_parts.append(elements_of(graphs))
        descriptor_parts.append(descriptors)
    hidden = torch.cat([upload(part, chosen_device) for part in hidden_parts])
    elements = torch.cat(element_parts)
    _warn_of_unseen_elements(elements, extractor)
    return {
        "hidden": hidden.cpu(),
        "standard": network.output(hidden).cpu(),
        "elements": elements,
        "descriptors": torch.cat(descriptor_parts),
    }


def _warn_of_unseen_elements(elements: Tensor, extractor: Extractor) -> None:
    present = set(elements.any(0).nonzero()[:, 0].tolist())
    unseen = present.difference(extractor.training.get("atomic_numbers", present))
    if unseen:
        names = ", ".join(Element.from_Z(number).symbol for number in sorted(unseen))
        log.warning("the model was not trained on %s; distrust its predictions for them", names)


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
        reused = None
        extractor = Extractor.load(model, roots(structures))
    outputs = Outputs.of(iter_crystals(structures, extractor.crystal_graphs), extractor, device)
    used = reused or Projection.fit(outputs.hidden, dim)
    if save_projection:
        content = _projection_file(used, extractor)
        write_bytes(save_projection, content, tensorfile.output("projection"), force)
    return outputs.table(used)


def projection_bytes(projection: Projection, extractor: Extractor) -> bytes:
    """The projection as a campaign stores it, beside its model: version 1, which has no weights."""
    tensors = {"mean": projection.mean, "axes": projection.axes}
    header = {"format_version": 1, "model": extractor.fingerprint()}
    return tensorfile.pack("projection", tensors, header)


def _projection_file(projection: Projection, extractor: Extractor) -> bytes:
    weights, settings = extractor.bare().contents()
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
        candidates = [chosen] if chosen else map(Extractor.load, earlier)
    elif chosen:
        candidates = [chosen]
        fault = "was fitted to another model's features, and holds that model; leave out --model"
    else:
        weights = {
            name.removeprefix(_WEIGHTS): tensor
            for name, tensor in tensors.items()
            if name.startswith(_WEIGHTS)
        }
        candidates = [Extractor.from_contents(weights, settings["model_settings"], path)]
        fault = "the model in it is damaged; restore the file, or give that model with --model"
    for candidate in candidates:
        if settings.get("model") == candidate.fingerprint():
            return Projection(tensors["mean"], tensors["axes"]), candidate
    raise InputError(f"{path}: {fault}")
