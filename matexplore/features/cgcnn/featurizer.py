"""The default featuriser of structures: the network's features and predictions, and descriptors."""

from collections.abc import Mapping

import numpy as np

from matexplore.crystals.read import roots
from matexplore.devices import Device
from matexplore.features import composition, tensorfile
from matexplore.features.base import DESCRIPTORS, ESTIMATES, FEATURES, PREDICTIONS, Block
from matexplore.features.cgcnn.extractor import Extractor
from matexplore.features.cgcnn.inference import Outputs, projection_bytes
from matexplore.features.pca import Projection, check_dim
from matexplore.features.structure_set import StructureSet
from matexplore.files import PathLike


class NetworkFeaturizer:
    """`dim` principal components of a CGCNN's last hidden layer. Its state holds the model."""

    _extractor: Extractor
    _projection: Projection

    def __init__(self, model: PathLike | None = None, dim: int = 12, device: Device = None) -> None:
        check_dim(dim)
        self.model = model
        self.dim = dim
        self.device = device

    def fit_transform(self, structures: StructureSet) -> dict[str, Block]:
        self._extractor = Extractor.load(self.model, roots(structures.source))
        outputs = self._run(structures)
        self._projection = Projection.fit(outputs.hidden, self.dim)
        return self._blocks(outputs)

    def transform(self, structures: StructureSet) -> dict[str, Block]:
        return self._blocks(self._run(structures))

    def state(self) -> dict[str, bytes]:
        projection = projection_bytes(self._projection, self._extractor)
        return {"model": self._extractor.bare().to_bytes(), "projection": projection}

    def restore(self, state: Mapping[str, bytes]) -> None:
        tensors, _ = tensorfile.unpack("projection", state["projection"], "the stored PCA")
        self._extractor = Extractor.from_bytes(state["model"])
        self._projection = Projection(tensors["mean"], tensors["axes"])

    def _run(self, structures: StructureSet) -> Outputs:
        graphs = structures.graphs(self._extractor.crystal_graphs)
        return Outputs.of(graphs, self._extractor, self.device)

    def _blocks(self, outputs: Outputs) -> dict[str, Block]:
        predictions = outputs.predictions(self._extractor)
        names = list(predictions)
        values = np.column_stack(list(predictions.values()))
        blocks = {
            FEATURES: Block.of(outputs.table(self._projection)),
            ESTIMATES: Block(names[:1], values[:, :1], ESTIMATES),
            DESCRIPTORS: Block(composition.NAMES, outputs.descriptors.numpy(), DESCRIPTORS),
        }
        if len(names) > 1:
            blocks[PREDICTIONS] = Block(names[1:], values[:, 1:], PREDICTIONS)
        return blocks
