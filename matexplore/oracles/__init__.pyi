from .calculator import Calculator as Calculator
from .program import Program as Program
from .task import Task as Task
