from .cgcnn import CGCNN as CGCNN
from .extractor import Extractor as Extractor
from .featurizing import featurize as featurize
from .featurizing import predict as predict
from .graph import GraphSettings as GraphSettings
from .graph import crystal_graph as crystal_graph
from .pca import Projection as Projection
from .pretraining import pretrain as pretrain
