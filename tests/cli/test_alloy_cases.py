"""Small inputs on which an expansion once gave a wrong answer."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from ase.build import fcc111
from ase.io import read, write

from matexplore.expansion import ParentLattice, enumerate_orderings

FIT = "ce fit runs.extxyz --property e --lattice fcc --a 3.8 --species Cu,Au --cutoffs 3 --folds 0"


def alloys(species="Cu,Au"):
    frames = [
        o.to_atoms()
        for o in enumerate_orderings(ParentLattice.named("fcc", 3.8, species.split(",")), 4)
    ]
    for number, atoms in enumerate(frames):
        atoms.info = {"id": f"{species[-2:]}{number}", "e": float(np.std(atoms.numbers)) / -300}
    return frames


def test_casms_prim_and_one_given_supercell(cli):
    basis = [{"coordinate": [0, 0, 0], "occupants": ["Ag", "Au"]}]
    vectors = (2 * (1 - np.eye(3))).tolist()
    Path("prim.json").write_text(
        json.dumps(
            {
                "title": "AgAu",
                "lattice_vectors": vectors,
                "coordinate_mode": "Fractional",
                "basis": basis,
            }
        )
    )
    cli("ce enumerate --lattice prim.json --max-cells 2 -o all.extxyz")
    assert len(read("all.extxyz", ":")) == 4
    # Two atoms in the cubic cell of 32 can be five distinct distances apart.
    cli(
        "ce enumerate --lattice prim.json --supercell -2,2,2,2,-2,2,2,2,-2 --concentration "
        "Au=1/16 -o two.extxyz"
    )
    assert len(read("two.extxyz", ":")) == 5


def test_structures_of_other_elements_are_left_out_however_many(cli):
    write("runs.extxyz", alloys()[:12] + alloys("Pt,Ag"))
    cli(f"{FIT} --table t.csv")
    assert len(pd.read_csv("t.csv")) == 12


def test_a_much_strained_end_member_is_no_zero_of_energy(cli):
    frames = alloys()
    frames[0].set_cell(frames[0].cell @ np.diag([1, 1, 1.27]), scale_atoms=True)
    write("runs.extxyz", frames)
    assert frames[0].info["id"] in cli(f"{FIT} --mixing", fails=True)


def test_a_slabs_vacuum_may_have_any_height(cli):
    slabs = [fcc111("Pd", (1, 1, 3), a=3.9, vacuum=height, periodic=True) for height in (8, 11)]
    rows = [*slabs[0].cell, *slabs[0].positions]
    ends = ["", "", "", "Pd", "Pd", "Pd,Ag"]
    lines = [f"{x} {y} {z} {end}\n" for (x, y, z), end in zip(rows, ends, strict=True)]
    Path("lat.in").write_text("1 1 1 90 90 90\n" + "".join(lines))
    for slab in slabs:
        slab.info = {}
    write("slabs.extxyz", slabs)
    cli("ce features slabs.extxyz --lattice lat.in --cutoffs 3 -o f.csv")
    assert len(pd.read_csv("f.csv")) == 2


def test_smols_own_files_fit_as_saved(cli, data):
    folder = data / "alloys" / "cathodes"
    line = f"ce fit {folder}/lno_entries.json.gz --lattice {folder}/lno_prim.json --property energy"
    assert "Ewald" in cli(f"{line} --per-cell --cutoffs 5,4.1 --ewald --folds 0")
