"""The last structure and energy of a converged VASP run."""

import tempfile
import warnings
from pathlib import Path

from pymatgen.core import Structure
from pymatgen.io.vasp import Vasprun

from matexplore.errors import one_line


def parse_vasprun(content: bytes) -> Structure:
    """Its `energy` is the cell's, in eV, extrapolated to no smearing."""
    if b"<!DOCTYPE" in content or b"\0" in content[:100]:  # entities could read other files
        raise ValueError("it is not XML as VASP writes it")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        (path := Path(folder, "vasprun.xml")).write_bytes(content)
        try:
            run = Vasprun(path, parse_dos=False, parse_eigen=False, parse_potcar_file=False)
        except Exception as error:  # anything from a syntax error to a missing attribute
            raise ValueError(f"the run did not finish ({one_line(error)}); repeat it") from error
        if not (run.converged_electronic and run.converged_ionic):
            steps = "ionic" if run.converged_electronic else "electronic"
            raise ValueError(f"the run is unconverged in its {steps} steps; continue it")
        run.final_structure.properties = {"energy": float(run.final_energy)}
    return run.final_structure
