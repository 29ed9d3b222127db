from .calculator import Calculator as Calculator
from .hull_loop import HullRun as HullRun
from .hull_loop import find_hull as find_hull
from .program import Program as Program
from .task import Task as Task
