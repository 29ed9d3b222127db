from .diagram.build import phase_diagram as phase_diagram
from .diagram.tables import PhaseDiagram as PhaseDiagram
from .inverse_design import design as design
from .quasirandom.special_structures import Quasirandom as Quasirandom
from .quasirandom.special_structures import sqs as sqs
from .thermal_averages import Samples as Samples
from .thermal_averages import monte_carlo as monte_carlo
