"""The calculators that go by a name, and the corrections that their energies need."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pymatgen.core import Structure


@dataclass(frozen=True)
class Potential:
    """A named calculator. `load(model, device)` gives it from its `package`.

    One that `needs_corrections` was trained on the Materials Project's raw energies.
    """

    package: str
    model: str
    load: Callable[[str, str], Any]
    needs_corrections: bool = False

    @property
    def version(self) -> str:
        """The version of the installed package."""
        return metadata.version(self.package)


def _emt(model: str, device: str) -> Any:
    from ase.calculators.emt import EMT

    return EMT()


def _chgnet(model: str, device: str) -> Any:
    from chgnet.model import CHGNet, CHGNetCalculator

    network = CHGNet.load(model_name=model, use_device=device, verbose=False)
    return CHGNetCalculator(network, use_device=device)


def _sevennet(model: str, device: str) -> Any:
    from sevenn.calculator import SevenNetCalculator

    return SevenNetCalculator(model, device=device)


POTENTIALS = {
    "emt": Potential(package="ase", model="EMT", load=_emt),
    "chgnet": Potential(package="chgnet", model="0.3.0", load=_chgnet),
    "sevennet": Potential(package="sevenn", model="7net-0", load=_sevennet, needs_corrections=True),
}


@cache
def loaded(name: str, device: str) -> Any:
    """The named calculator, which a worker keeps from one crystal to the next."""
    potential = POTENTIALS[name]
    return potential.load(potential.model, device)


def materials_project_correction(structure: Structure) -> float:
    """The correction in eV a cell for anions, and for mixing GGA+U with GGA.

    It follows Wang 2021, Sci. Rep. 11, 15496. Without it an oxide's formation energy is up to 1 eV
    an atom too high.
    """
    from pymatgen.entries.compatibility import MaterialsProject2020Compatibility
    from pymatgen.entries.computed_entries import ComputedStructureEntry

    scheme = MaterialsProject2020Compatibility(check_potcar=False)
    bare = structure.copy().remove_oxidation_states()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of alloys, which have no oxidation states to guess
        anion = max(bare.composition.elements, key=lambda element: element.X)
        with_u = scheme.u_settings.get(anion.symbol, {})
        hubbards = {symbol: with_u.get(symbol, 0) for symbol in bare.symbol_set}
        run_type = "GGA+U" if any(hubbards.values()) else "GGA"
        parameters = {"run_type": run_type, "hubbards": hubbards}
        entry = ComputedStructureEntry(bare, energy=0.0, parameters=parameters)
        return float(sum(adjustment.value for adjustment in scheme.get_adjustments(entry)))
