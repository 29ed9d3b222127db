from .loop import LabelledGraphs as LabelledGraphs
from .loop import Schedule as Schedule
from .loop import train as train
from .pretrain import split_by_formula as split_by_formula
