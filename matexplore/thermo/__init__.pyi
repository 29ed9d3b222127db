from .annealing import design as design
from .diagram import PhaseDiagram as PhaseDiagram
from .diagram import phase_diagram as phase_diagram
from .sampling import Samples as Samples
from .sampling import monte_carlo as monte_carlo
from .special_structures import Quasirandom as Quasirandom
from .special_structures import sqs as sqs
