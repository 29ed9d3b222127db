from .loop import Examples as Examples
from .loop import Schedule as Schedule
from .loop import train as train
