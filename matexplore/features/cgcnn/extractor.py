"""A trained network together with everything needed to run it, and its one file."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from matexplore.devices import chunk_entries
from matexplore.errors import InputError, one_line
from matexplore.features import tensorfile
from matexplore.features.cgcnn import import_weights
from matexplore.features.cgcnn.batch import PackedGraphs
from matexplore.features.cgcnn.graph import Graph, GraphSettings
from matexplore.features.cgcnn.network import CGCNN, Architecture
from matexplore.features.error_bars import ErrorBars
from matexplore.features.labels import LabelScaling
from matexplore.files import PathLike
from matexplore.outputs import write_bytes

if TYPE_CHECKING:
    import pandas as pd
    from torch_geometric.data import Data

SHIPPED = "shipped"
SHIPPED_FORMULAS = "shipped-formulas"
_FILES = {SHIPPED: "cgcnn-mp-gap.safetensors", SHIPPED_FORMULAS: "formulas-mp.safetensors"}
_ERROR_BARS = "error_bars/"  # begins the names of their tensors


@dataclass(frozen=True, eq=False)
class Extractor:
    """A trained CGCNN, which turns crystal graphs into features and predicted labels.

    Get one from `Extractor.load` or `pretrain`. `training` records how the weights were made and
    how well they did. Imported and older models have no `error_bars`.
    """

    network: CGCNN
    labels: Sequence[LabelScaling]
    training: dict[str, Any] = field(default_factory=dict)
    error_bars: ErrorBars | None = None

    @classmethod
    def load(cls, path: PathLike | None = None, folders: Iterable[Path] = ()) -> Self:
        """Read a model file; by default, or as "shipped", the shipped model for structures.

        "shipped-formulas" is the one for formulas. An original CGCNN checkpoint needs its
        `atom_init.json` beside it or in one of `folders`.
        """
        if not path or (str(path) in _FILES and not Path(path).is_file()):
            path = shipped_checkpoint(str(path or SHIPPED))
        if Path(path).suffix.lower() in import_weights.SUFFIXES and not tensorfile.is_safetensors(
            path
        ):
            tensors, settings = import_weights.read(Path(path), folders)
        else:
            tensors, settings = tensorfile.read("model", path)
        return cls.from_contents(tensors, settings, origin=path)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """The extractor that `to_bytes` wrote."""
        origin = "the stored model"
        tensors, settings = tensorfile.unpack("model", content, origin)
        return cls.from_contents(tensors, settings, origin)

    @classmethod
    def from_contents(
        cls, tensors: dict[str, Tensor], settings: dict[str, Any], origin: object
    ) -> Self:
        """The extractor whose `contents` these are; `origin` names them in errors."""
        try:
            network = CGCNN(
                tensors["element_table"],
                GraphSettings(**settings["graph"]),
                Architecture(**settings["architecture"]),
            )
            weights = {}
            bars = {}
            for name, tensor in tensors.items():
                if name.startswith(_ERROR_BARS):
                    bars[name.removeprefix(_ERROR_BARS)] = tensor
                else:
                    weights[name] = tensor
            network.load_state_dict(weights, assign=True)
            # Before format version 3, a model had one label.
            stored_labels = settings.get("labels") or [settings["label"]]
            return cls(
                network=network,
                labels=[LabelScaling(**fields) for fields in stored_labels],
                training=settings["training"],
                error_bars=ErrorBars(**bars) if bars else None,
            )
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"{origin}: the model is damaged ({one_line(error)})") from error

    def contents(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors and the settings that a model file holds."""
        settings = {
            "graph": asdict(self.network.graph),
            "architecture": asdict(self.network.architecture),
            "labels": list(map(asdict, self.labels)),
            "training": self.training,
        }
        bars = vars(self.error_bars) if self.error_bars else {}
        bar_tensors = {_ERROR_BARS + name: tensor for name, tensor in bars.items()}
        return self.network.state_dict() | bar_tensors, settings

    @property
    def crystal_graphs(self) -> GraphSettings:
        """How to read structures for it. A network for formulas takes only their compositions."""
        return GraphSettings() if self.network.architecture.reads_formulas else self.network.graph

    @property
    def history(self) -> pd.DataFrame:
        """A row for each epoch of its training, with the figures that `on_epoch` got."""
        import pandas as pd

        columns = ["epoch", "learning_rate", "training_loss", "validation_mae"]
        return pd.DataFrame(self.training.get("history", []), columns=columns)

    def to_bytes(self) -> bytes:
        """The content of its model file."""
        tensors, settings = self.contents()
        return tensorfile.pack("model", tensors, settings)

    def bare(self) -> Self:
        """A copy without error bars, which are most of a file and which a campaign does not use."""
        return replace(self, error_bars=None)

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write a model file. Without `force` it replaces nothing but an earlier model."""
        write_bytes(path, self.to_bytes(), tensorfile.output("model"), force)

    def fingerprint(self) -> str:
        """A hash that is equal for two extractors exactly when they have the same weights."""
        digest = hashlib.sha256()
        for _, tensor in sorted(self.network.state_dict().items()):
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    @torch.no_grad()
    def run(self, graphs: Iterable[Data | Graph] | PackedGraphs) -> tuple[Tensor, Tensor]:
        """Features (graphs, hidden) and the first label (graphs,), on the network's device."""
        features = self.features(graphs)
        return features, self.labels[0].restore(self.network.output(features)[:, 0])

    @torch.no_grad()
    def features(self, graphs: Iterable[Data | Graph] | PackedGraphs) -> Tensor:
        """(graphs, hidden): the last hidden layer, on the network's device."""
        network = self.network
        device = network.element_table.device
        packed = PackedGraphs.of(graphs).to(device)
        entries_per_edge = 2 * network.architecture.width
        groups = packed.groups(edges=chunk_entries(device, 1 << 20) // entries_per_edge)
        return torch.cat([network.features(packed.cut(rows)) for rows in groups])


def shipped_checkpoint(name: str = SHIPPED) -> Path:
    """The path of a shipped model.

    A wheel holds checkpoints/ inside the package; a checkout holds it beside the package.
    """
    package = Path(__file__).parents[2]
    home = package if (package / "checkpoints").is_dir() else package.parent
    return home / "checkpoints" / _FILES[name]
