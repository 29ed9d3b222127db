"""The last structure and energy of a VASP run that met its own criteria.

pymatgen's `converged` only asks whether a run ended before NSW and NELM steps, so it passes a
relaxation that was stopped, molecular dynamics, and a run at a fixed charge density.
"""

import math
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
from pymatgen.core import Structure
from pymatgen.io.vasp import Vasprun

from matexplore.crystals.formats.entry import check_sites
from matexplore.errors import one_line

_ATOMS = re.compile(rb"<atoms>\s*(\d+)")
_RELAXATIONS = (1, 2, 3)  # values of IBRION
_FIXED_IONS = (5, 6, 7)  # values of ISIF, as are the next two
_FIXED_VOLUME = (4, 5)
_FIXED_SHAPE = (7, 8)
_ROUNDING = 2e-8  # the file has eight decimals
_KILOBAR = 1 / 1602.1766  # in eV/Å^3


def parse_vasprun(content: bytes) -> Structure:
    """The final structure, whose `energy` is the cell's, in eV, extrapolated to no smearing."""
    if b"<!DOCTYPE" in content or b"\0" in content[:100]:  # entities could read other files
        raise ValueError("it is not XML as VASP writes it")
    if atoms := _ATOMS.search(content):
        check_sites(int(atoms[1]))
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = Path(folder, "vasprun.xml")
        path.write_bytes(content)
        try:
            run = Vasprun(path, parse_dos=False, parse_eigen=False, parse_potcar_file=False)
        except Exception as error:  # anything from a syntax error to a missing attribute
            raise ValueError(f"the run did not finish ({one_line(error)}); repeat it") from error
        is_relaxation = _is_relaxation(run)
        _check_electrons(run)
        if is_relaxation and (shortfall := _ionic_shortfall(run)):
            raise ValueError(
                f"the run is unconverged in its ionic steps ({shortfall}); continue it"
            )
        run.final_structure.properties = {"energy": float(run.final_energy)}
    return run.final_structure


def _is_relaxation(run: Vasprun) -> bool:
    """True for a relaxation and False for a single point. Any other kind of run raises."""
    ibrion = run.parameters.get("IBRION", 0)
    if run.parameters.get("NSW", 0) <= 0 or ibrion == -1:
        return False
    if ibrion not in _RELAXATIONS:
        kind = "molecular dynamics" if ibrion == 0 else "no relaxation"
        raise ValueError(f"the run is {kind} (IBRION = {ibrion}); give a relaxed or static run")
    if run.parameters.get("EDIFFG") == 0:
        raise ValueError("the run has no criterion (EDIFFG = 0); set one, or add a static run")
    return True


def _check_electrons(run: Vasprun) -> None:
    """Raise ValueError unless the last ionic step is self-consistent to EDIFF."""
    cure = "give the self-consistent run"
    if (icharg := run.parameters.get("ICHARG", 0)) >= 10:
        raise ValueError(f"the run keeps its charge density fixed (ICHARG = {icharg}); {cure}")
    steps = run.ionic_steps[-1]["electronic_steps"] if run.ionic_steps else []
    # IALGO = 2, 3 and 4 keep the orbitals, or the space that they span.
    if len(steps) < 2 or run.parameters.get("IALGO") in (2, 3, 4):
        raise ValueError(f"the run has no self-consistent electronic steps; {cure}")
    if run.incar.get("LEPSILON") or run.incar.get("LCALCEPS"):  # the response's steps follow
        is_converged = run.converged_electronic
    else:
        change = abs(steps[-1]["e_fr_energy"] - steps[-2]["e_fr_energy"])
        # A run that ends early has converged, unless it was aborted far from that.
        slack = 10 if len(steps) < run.parameters["NELM"] else 1
        is_converged = change <= slack * (run.parameters["EDIFF"] + _ROUNDING)
    if not (is_converged and math.isfinite(run.final_energy)):
        raise ValueError("the run is unconverged in its electronic steps; continue it")


def _ionic_shortfall(run: Vasprun) -> str:
    """How the last step misses EDIFFG; nothing if it meets it."""
    ediffg = run.parameters.get("EDIFFG", 10 * run.parameters["EDIFF"])
    limit = abs(ediffg) + _ROUNDING
    stated = f"with EDIFFG = {ediffg:g}"
    if ediffg > 0:
        if len(run.ionic_steps) < 2:
            return f"it made one step, {stated}"
        change = abs(run.ionic_steps[-1]["e_fr_energy"] - run.ionic_steps[-2]["e_fr_energy"])
        return "" if change <= limit else f"the energy last changed by {change:.2g} eV, {stated}"
    force = _largest_force(run)
    if not force <= limit:  # which NaN fails too
        return f"a force of {force:.2g} eV/Å is left, {stated}"
    # In a symmetric crystal all forces vanish, however wrong the cell is. VASP's manual gives no
    # criterion for the cell, so the stress times the volume per atom is held to EDIFFG loosely.
    stress = _largest_stress(run)
    cell = run.final_structure
    if not stress * _KILOBAR * cell.volume / len(cell) <= 2 * limit:
        return f"a stress of {stress:.3g} kB is left, {stated}"
    return ""


def _largest_force(run: Vasprun) -> float:
    """The largest force in eV/Å on what is free to move.

    Selective dynamics acts along the lattice vectors.
    """
    if run.parameters.get("ISIF", 2) in _FIXED_IONS:
        return 0
    vectors = run.final_structure.lattice.matrix
    is_free = run.initial_structure.site_properties.get("selective_dynamics", True)
    along_vectors = np.array(run.ionic_steps[-1]["forces"]) @ np.linalg.inv(vectors)
    free_forces = (along_vectors * np.array(is_free, dtype=bool)) @ vectors
    return float(np.linalg.norm(free_forces, axis=1).max())


def _largest_stress(run: Vasprun) -> float:
    """The largest stress in kB, of the part that ISIF lets the cell relieve."""
    if (isif := run.parameters.get("ISIF", 2)) < 3:
        return 0
    stress = np.array(run.ionic_steps[-1]["stress"]) - run.parameters.get("PSTRESS", 0) * np.eye(3)
    pressure = np.trace(stress) / 3 * np.eye(3)
    if isif in _FIXED_VOLUME:
        stress = stress - pressure
    elif isif in _FIXED_SHAPE:
        stress = pressure
    deformation = np.linalg.solve(
        run.initial_structure.lattice.matrix, run.final_structure.lattice.matrix
    )
    has_moved = abs(deformation - np.eye(3)) > 1e-7
    # What stayed put while the rest of the cell moved was held, as the vacuum of a slab is.
    return float(abs(stress[has_moved] if has_moved.any() else stress).max())
