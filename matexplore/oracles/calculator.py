"""An ASE calculator as an oracle. A named one runs in a process of its own, which may crash."""

from __future__ import annotations

import hashlib
import json
import math
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from itertools import chain
from typing import TYPE_CHECKING, Any

from matexplore.errors import InputError, OracleError, cause_of
from matexplore.oracles import potentials, references
from matexplore.oracles.isolation import SLOT, check_timeout, isolated
from matexplore.oracles.potentials import POTENTIALS
from matexplore.oracles.task import Answer, BuiltInOracle, Relaxed
from matexplore.parallel import threads_each
from matexplore.tables.cells import FAILED
from matexplore.tables.names import find, paired

if TYPE_CHECKING:
    from ase import Atoms
    from pymatgen.core import Structure

    from matexplore.crystals.read import Structures
    from matexplore.oracles.relaxation import Relaxation

FORMATION_ENERGY = "formation_energy"
PROPERTIES = (FORMATION_ENERGY, "energy", "volume", "bulk_modulus", "shear_modulus")

_SAME_ENERGY = 0.005  # eV an atom, between two versions of a package with the same weights
_LEAST_MOMENT = 0.1  # Bohr magnetons; the sign of a smaller one says nothing
_ONE_AT_A_TIME = threading.Lock()  # an ASE calculator keeps the state of its latest atoms


@dataclass(frozen=True)
class Calculator(BuiltInOracle):
    """An oracle that relaxes a candidate's cell and atoms, and computes the properties asked for.

    Those are `formation_energy` and `energy` in eV an atom, `volume` in Å^3 an atom, and
    `bulk_modulus` and `shear_modulus` in GPa. `name` is "emt", "chgnet" or "sevennet", or an ASE
    calculator of your own. A named one is stopped after `timeout` seconds, and uses `threads` of
    the CPU or else the GPU `device`.

    Formation energies refer to the elements' ground states. For an element of which `references`
    holds structures, the lowest of those is taken.
    """

    name: Any
    timeout: float | None = None
    device: str | None = None
    threads: int | None = None
    references: Structures | None = None
    _given_references: dict[str, list[Structure]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    _elemental_energies: dict[str, float] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        check_timeout(self.timeout)
        if not hasattr(self.name, "get_potential_energy"):
            object.__setattr__(self, "name", _known_name(str(self.name)))
        elif self.timeout:
            raise InputError("only a named calculator can be stopped; leave out the timeout")
        if self.references is not None:
            self._given_references.update(references.read_references(self.references))

    @property
    def is_named(self) -> bool:
        return isinstance(self.name, str)

    @property
    def label(self) -> str:
        label = type(self.name).__name__
        if self.is_named:
            label = f"{self.name} {POTENTIALS[self.name].version}"
        if self._given_references:
            label += f" with given references for {', '.join(sorted(self._given_references))}"
        return label

    def fingerprint(self) -> str:
        """Of the package's version, or of your own calculator's class, parameters and weights; and
        of the references that you gave.
        """
        from matexplore.crystals.cell import Cell

        settings = [] if self.is_named else [_parameters(self.name), _weights(self.name)]
        structures = chain.from_iterable(self._given_references.values())
        cells = sorted(Cell.of(structure).to_json() for structure in structures)
        text = json.dumps([self.label, settings, cells], sort_keys=True, default=_plain)
        return hashlib.sha256(text.encode()).hexdigest()

    def compute(self, candidate: Any) -> Answer:
        names = candidate.wanted or [candidate.property]
        self.check_gives(names)
        if candidate.structure is not None and not candidate.structure.is_ordered:
            return Answer({candidate.property: f"{FAILED}, as a site is partly occupied"})
        spellings = paired(names, PROPERTIES)
        structure, relaxation = self._relax(candidate.structure, wanted=list(spellings.values()))
        computed: dict[str, float | str] = {
            "energy": relaxation.energy / len(structure),
            "volume": structure.volume / len(structure),
        }
        if FORMATION_ENERGY in spellings.values():
            computed[FORMATION_ENERGY] = self.formation_energy(structure, relaxation.energy)
        for name, modulus in relaxation.moduli.items():
            if modulus is None:
                computed[name] = f"{FAILED}, as it is mechanically unstable"
            else:
                computed[name] = modulus
        values = {name: computed[key] for name, key in spellings.items()}
        return Answer(values=values, structure=structure, energy=relaxation.energy)

    def relax(self, candidate: Any) -> Relaxed:
        """The cell's total energy, and its relaxed structure."""
        structure, relaxation = self._relax(candidate.structure, wanted=[])
        return Relaxed(energy=relaxation.energy, structure=structure)

    def formation_energy(self, structure: Structure, energy: float) -> float:
        """In eV an atom, of a relaxed structure with this total energy."""
        symbols = [site.specie.symbol for site in structure]
        self.prepare_references(symbols)
        if self.is_named and POTENTIALS[self.name].needs_corrections:
            energy += potentials.materials_project_correction(structure)
        of_elements = math.fsum(self._elemental_energies[symbol] for symbol in symbols)
        return (energy - of_elements) / len(structure)

    def check_gives(self, properties: Iterable[str]) -> None:
        """Refuse any property that a calculator cannot give."""
        for name in properties:
            if not find(PROPERTIES, name):
                raise InputError(
                    f"a calculator gives {', '.join(PROPERTIES)} and e_above_hull, but not "
                    f"{name!r}; put the goals, limits and costs on those"
                )

    def elements_with_references(self) -> set[str]:
        """Those that have been prepared so far."""
        return set(self._elemental_energies)

    def prepare_references(self, symbols: Iterable[str]) -> None:
        """Find the energy of each element's ground state, and refuse those without a sound one."""
        needed = sorted(set(symbols) - self._elemental_energies.keys())
        if not needed:
            return
        shipped = self._shipped_energies()
        to_relax = {
            symbol: self._structures_to_relax(symbol, is_shipped=symbol in shipped)
            for symbol in needed
        }
        if lacking := [
            symbol for symbol in needed if not to_relax[symbol] and symbol not in shipped
        ]:
            raise InputError(
                f"{self.label} has no sound reference for {', '.join(lacking)}; give each one's "
                "ground state among the references, or filter out its candidates"
            )
        for symbol in needed:
            energy = (
                self._lowest_energy(symbol, to_relax[symbol])
                if to_relax[symbol]
                else shipped[symbol]
            )
            self._elemental_energies[symbol] = energy

    def _shipped_energies(self) -> dict[str, float]:
        """The elements' energies that come with matexplore for this calculator.

        There are none if another version of its package gives copper another energy.
        """
        shipped = references.shipped(self.name) if self.is_named else {"energies": {}}
        energies: dict[str, float] = shipped["energies"]
        if energies and shipped["version"] != POTENTIALS[self.name].version:
            copper = self._lowest_energy("Cu", self._structures_to_relax("Cu", is_shipped=False))
            if abs(copper - energies["Cu"]) > _SAME_ENERGY:
                return {}
        return energies

    def _structures_to_relax(self, symbol: str, is_shipped: bool) -> list[Atoms]:
        """The structures that must be relaxed to find the element's energy."""
        from matexplore.crystals.write import as_atoms

        if symbol in self._given_references:
            return [as_atoms(structure) for structure in self._given_references[symbol]]
        simple = None if is_shipped else references.simple_ground_state(symbol)
        return [] if simple is None else [simple]

    def _lowest_energy(self, symbol: str, structures: list[Atoms]) -> float:
        """The lowest energy of an atom among an element's structures, once they are relaxed."""
        try:
            return min(
                self._relax_atoms(atoms, wanted=[]).energy / len(atoms) for atoms in structures
            )
        except Exception as error:  # calculators raise errors of every kind
            raise InputError(
                f"pure {symbol} could not be computed as a reference ({cause_of(error)}); give "
                "its ground state among the references, or filter out its candidates"
            ) from error

    def _relax(self, given: Structure | None, wanted: list[str]) -> tuple[Structure, Relaxation]:
        """Relax a structure. It keeps its oxidation states, and its spins unless they turned."""
        from pymatgen.core import Structure

        from matexplore.crystals.write import as_atoms

        if given is None or not given.is_ordered:
            raise OracleError("a calculator needs a structure without partly occupied sites")
        relaxation = self._relax_atoms(as_atoms(given), wanted)
        relaxed = Structure(relaxation.cell, given.species, relaxation.positions)
        # The named calculators are blind to spins, and CHGNet gives only the moments' sizes.
        if not self.is_named and relaxation.moments is not None:
            _take_moments(relaxed, relaxation.moments)
        return relaxed, relaxation

    def _relax_atoms(self, atoms: Atoms, wanted: Collection[str]) -> Relaxation:
        if not self.is_named:
            from matexplore.oracles.relaxation import relax

            with _ONE_AT_A_TIME:
                return relax(self.name, atoms, wanted)
        device = self.device or "cpu"
        try:
            return isolated(
                partial(_relax_by_name, self.name, device, atoms, wanted),
                timeout=self.timeout,
                threads=self.threads or threads_each(SLOT.get().jobs),
                prepare=partial(_load, self.name, device),
            )
        except OracleError as error:
            raise OracleError(f"{self.name}: {error}") from None


def _known_name(given: str) -> str:
    name = given.lower()
    if name not in POTENTIALS:
        raise InputError(
            f"there is no calculator {given!r}; use {', '.join(POTENTIALS)}, or in Python give "
            "any ASE calculator"
        )
    if not find_spec(POTENTIALS[name].package):
        raise InputError(f"{name} is not installed: pip install 'matexplore[{name}]'")
    return name


def _load(name: str, device: str) -> None:
    import matexplore.oracles.relaxation  # noqa: F401, so that its import is not timed

    potentials.loaded(name, device)


def _relax_by_name(name: str, device: str, atoms: Atoms, wanted: Collection[str]) -> Relaxation:
    from matexplore.oracles.relaxation import relax

    return relax(potentials.loaded(name, device), atoms, wanted)


def _take_moments(structure: Structure, moments: Any) -> None:
    """Give the structure the calculator's moments, and turn the spins that they contradict.

    A spin that has turned over makes it another ordering, to which the energy belongs.
    """
    from pymatgen.core import Species

    if moments.shape != (len(structure),):  # they are not collinear
        return
    for index, (species, moment) in enumerate(zip(structure.species, moments, strict=True)):
        spin = getattr(species, "spin", None) or 0
        if spin * moment < 0 and abs(moment) > _LEAST_MOMENT:
            structure.replace(index, Species(species.symbol, species.oxi_state, spin=-spin))
    structure.add_site_property("magmom", moments.tolist())


def _parameters(calculator: Any) -> dict[str, Any]:
    return dict(getattr(calculator, "parameters", None) or {})


def _weights(calculator: Any) -> str:
    """A digest of the PyTorch networks in a calculator, alone or in a list as in MACE's."""
    attributes = []
    for _, value in sorted(vars(calculator).items()):
        attributes += value if isinstance(value, list) else [value]
    networks = [part for part in attributes if hasattr(part, "named_parameters")]
    digest = hashlib.sha256()
    for network in networks:
        for _, weights in network.named_parameters():
            digest.update(weights.detach().float().cpu().numpy().tobytes())
    return digest.hexdigest()


def _plain(parameter: Any) -> Any:
    """A parameter as JSON. An object's text may hold its address, so its class stands for it."""
    with suppress(AttributeError):
        return parameter.tolist()
    return str(parameter) if hasattr(parameter, "__fspath__") else type(parameter).__name__
