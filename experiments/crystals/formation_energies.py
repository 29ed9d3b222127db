"""The named calculators' elemental energies: compute the package's table, and test it against DFT.

Each element's reference is the crystal that handbooks give for low temperatures. The lowest of all
its relaxed crystals would not do, since a potential has false minima, as CHGNet has for selenium.
"""

import argparse
import json
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
from ase.build import bulk
from ase.data import chemical_symbols
from pymatgen.core import Structure

from experiments import RESULTS, ROOT
from experiments.crystals.relaxations import Remembering, known_crystals, labels, primitive
from matexplore import MatexploreError
from matexplore.oracles import Task

TABLE = ROOT / "matexplore/oracles/elemental_energies.json"
PACKAGES = {"chgnet": ("chgnet", "0.3.0"), "sevennet": ("sevenn", "7net-0")}  # with their models
UNTRAINED = ("Po", "At", "Rn", "Fr", "Ra")  # the Materials Project had no compounds of these
ELEMENTS = [symbol for symbol in chemical_symbols[1:95] if symbol not in UNTRAINED]
UNSOUND = {"sevennet": ["Pu"]}  # its crystal falls into a false minimum, 0.4 eV an atom deep
GASES = ("H", "N", "O", "F", "Cl")  # the labels of all their crystals are set to zero
BINARIES = 200
TIMEOUT = 300  # seconds

# The Materials Project's numbers of the ground states that ASE cannot build.
CRYSTALS = {
    **{"H": 24504, "He": 23156, "N": 25, "O": 12957, "F": 561203, "Cl": 22848, "Br": 23154},
    **{"I": 23153, "B": 160, "C": 48, "P": 157, "S": 96, "Se": 14, "Te": 19, "As": 11, "Sb": 104},
    **{"Bi": 23152, "Ga": 142, "Sn": 117, "Mn": 35, "La": 26, "Pr": 38, "Nd": 123, "Pm": 867200},
    **{"Sm": 69, "Pa": 62, "U": 44, "Np": 11534, "Pu": 613989},
}


def ground_state(symbol: str, known: dict[str, Structure]) -> Structure:
    if symbol in CRYSTALS:
        return primitive(known[f"mp-{CRYSTALS[symbol]}"])
    atoms = bulk(symbol)
    return Structure(atoms.cell.array, atoms.numbers, atoms.get_scaled_positions())


def write_table(calculator: Remembering, known: dict[str, Structure]) -> None:
    energies = {}
    for symbol in ELEMENTS:
        if symbol in UNSOUND.get(calculator.name, []):
            continue
        structure = ground_state(symbol, known)
        relaxed = calculator.relax(Task(symbol, "energy", structure))
        energies[symbol] = round(relaxed.energy / len(structure), 4)
    package, model = PACKAGES[calculator.name]
    entry = {"model": model, "version": metadata.version(package), "energies": energies}
    table = json.loads(TABLE.read_text()) | {calculator.name: entry}
    TABLE.write_text(json.dumps(table, indent=1) + "\n")


def errors(calculator: Remembering, crystals: dict[str, Structure]) -> pd.DataFrame:
    """The formation energy of each crystal beside DFT's; NaN where its relaxation failed."""
    rows = []
    for name, structure in crystals.items():
        try:
            relaxed = calculator.relax(Task(name, "energy", primitive(structure)))
            computed = calculator.formation_energy(relaxed.structure, relaxed.energy)
        except MatexploreError:
            computed = np.nan
        dft = labels()["formation_energy_eV_atom"][name]
        elements = " ".join(sorted(structure.symbol_set))
        rows.append({"id": name, "elements": elements, "computed": computed, "dft": dft})
    table = pd.DataFrame(rows)
    return table.assign(error=table["computed"] - table["dft"])


def chosen(known: dict[str, Structure]) -> tuple[dict[str, Structure], dict[str, Structure]]:
    """Each solid element's ground state by DFT, which may not be the handbooks'; and binaries."""
    dft = labels()["formation_energy_eV_atom"].dropna()
    labelled = sorted(known.keys() & set(dft.index))
    elemental = {}
    for name in sorted(labelled, key=lambda name: (dft[name], len(known[name]))):
        symbol, *others = known[name].symbol_set
        if not others and symbol not in GASES and dft[name] < 0.001:
            elemental.setdefault(symbol, name)
    binaries = [name for name in labelled if len(known[name].symbol_set) == 2]
    drawn = np.random.default_rng(0).choice(binaries, BINARIES, replace=False)
    return {n: known[n] for n in elemental.values()}, {str(n): known[n] for n in drawn}


def summary(elemental: pd.DataFrame, binaries: pd.DataFrame) -> pd.DataFrame:
    """By element: the formation energy of DFT's ground state, and the errors of its binaries."""
    by_element = binaries.assign(element=binaries["elements"].str.split()).explode("element")
    every = pd.concat([binaries.assign(element="all"), by_element]).groupby("element")["error"]
    columns = {
        "ground_state": elemental.set_index("elements")["computed"],
        "binaries": every.count(),
        "mean_absolute_error": every.agg(lambda error: error.abs().mean()),
        "mean_error": every.mean(),
    }
    return pd.DataFrame(columns).rename_axis("element")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calculator", choices=PACKAGES)
    parser.add_argument("--write", action="store_true", help="only write the package's table anew")
    parser.add_argument("--folder", type=Path, default=Remembering.folder, help="for relaxations")
    parser.add_argument("--output", type=Path, default=RESULTS)
    args = parser.parse_args(arguments)
    Remembering.folder = args.folder
    calculator = Remembering(args.calculator, timeout=TIMEOUT)
    known = known_crystals(lambda elements: len(elements) <= 2)
    if args.write:
        write_table(calculator, known)
        return
    table = summary(*(errors(calculator, crystals) for crystals in chosen(known)))
    table.to_csv(args.output / f"formation_energies_{args.calculator}.csv", float_format="%.4f")
    print(table.to_string())


if __name__ == "__main__":
    main()
