from .cgcnn.extractor import Extractor as Extractor
from .cgcnn.graph import GraphSettings as GraphSettings
from .cgcnn.graph import crystal_graph as crystal_graph
from .cgcnn.inference import featurize as featurize
from .cgcnn.inference import predict as predict
from .cgcnn.network import CGCNN as CGCNN
from .pca import Projection as Projection
from .training.pretrain import pretrain as pretrain
