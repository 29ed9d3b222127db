"""Monte Carlo beside CASM and icet, and quasirandom structures beside icet and sqsgenerator.

Run it on an idle machine. Times are CPU seconds, and a batch has 64 chains on one core. The peers'
coefficients are fitted to the same model's energies, and are checked to give them. CASM compiles
each model with g++.
"""

import argparse
import json
import logging
import os
import tempfile
import time
from pathlib import Path

import icet
import numpy as np
import pandas as pd
import torch
from ase import Atoms
from ase.build import bulk
from ase.neighborlist import neighbor_list

from experiments import RESULTS
from experiments.data import alloy_data
from matexplore.expansion import ClusterSpace, ParentLattice, Supercell
from matexplore.thermo import sqs
from matexplore.thermo.engine.chains import Chains, System
from matexplore.thermo.engine.lockstep import Lockstep
from matexplore.thermo.engine.moves import moves_keeping
from matexplore.thermo.engine.sites import Sites

KT = 600 * 8.617333262e-5
CUBE = np.array([[-1, 1, 1], [1, -1, 1], [1, 1, -1]])
SITES = 4000
SECONDS = 0.4


def models():
    space = ClusterSpace.within(ParentLattice.named("fcc", 4.0, ["Ag", "Pd"]), [3.0])
    yield "nearest neighbours", space, np.array([0, 0, -6 * 0.102069 * KT]), [3.0]
    for name in "AgPd", "CuAgAu":
        alloy = alloy_data.load(name)
        yield (
            name,
            alloy.space,
            alloy.fit(range(len(alloy.y))).eci.numpy() / 1000,
            alloy_data.SETS[name][2],
        )


def rate(sweeps):
    """Trials a second of `sweeps(count)`, which returns how many it made."""
    count = 1
    sweeps(count)
    while True:
        began = time.process_time()
        trials = sweeps(count)
        if (spent := time.process_time() - began) > SECONDS:
            return trials / spent
        count *= 3


def ours(space, eci, is_canonical, replicas):
    sites = Sites(space.lattice, Supercell.of((10 * CUBE).tolist()))
    count = len(space.lattice.species[0])
    labels = np.random.default_rng(0).permuted(
        np.tile(np.arange(SITES) % count, (replicas, 1)), axis=1
    )
    moves = moves_keeping(sites, np.eye(count)[: count * is_canonical])
    given = System.of(space, eci, sites), moves, labels.astype(np.uint8), range(replicas)
    chains = Lockstep(*given, 0) if replicas > 1 else Chains(*given)
    chains.run(20, 1 / KT)
    return rate(lambda count: chains.run(count, 1 / KT)[..., 0].size * SITES)


def translated(space, eci, examples):
    """A peer's coefficients, from structures and its correlations of them."""
    from pymatgen.io.ase import AseAtomsAdaptor

    structures, X = zip(*examples, strict=True)
    y = space.correlations(list(map(AseAtomsAdaptor.get_structure, structures))).numpy() @ eci
    theirs = np.linalg.lstsq(np.array(X), y)[0]
    assert abs(X @ theirs - y).max() < 1e-8
    return theirs


def random_labels(space, size):
    rng = np.random.default_rng(0)
    count = len(space.lattice.species[0])
    return [rng.choice(count, size, p=rng.dirichlet([2] * count)) for _ in range(len(space) + 40)]


def icets(space, eci, cutoffs):
    from mchammer.calculators import ClusterExpansionCalculator
    from mchammer.ensembles import CanonicalEnsemble, SemiGrandCanonicalEnsemble

    names = np.array(space.lattice.species[0])
    primitive = Atoms(names[:1], cell=space.lattice.cell, pbc=True)
    theirs = icet.ClusterSpace(primitive, cutoffs, list(names))
    small = primitive.repeat((3, 4, 5))
    frames = [
        Atoms(names[labels], small.positions, cell=small.cell, pbc=True)
        for labels in random_labels(space, 60)
    ]
    model = icet.ClusterExpansion(
        theirs, translated(space, eci, [(a, theirs.get_cluster_vector(a)) for a in frames])
    )
    atoms = bulk(names[0], "fcc", a=2 * abs(space.lattice.cell).max(), cubic=True).repeat(10)
    atoms.symbols = np.random.default_rng(0).permutation(names[np.arange(SITES) % len(names)])
    given = {
        "calculator": ClusterExpansionCalculator(atoms, model),
        "temperature": 600,
        "ensemble_data_write_interval": 10**9,
        "trajectory_write_interval": 10**9,
    }
    for ensemble in (
        SemiGrandCanonicalEnsemble(atoms, chemical_potentials=dict.fromkeys(names, 0), **given),
        CanonicalEnsemble(atoms, **given),
    ):
        yield rate(lambda count, ensemble=ensemble: ensemble.run(count * 200) or count * 200)


def casms(space, eci, cutoffs):
    import libcasm
    from casm import bset
    from libcasm import clexmonte, clexulator, composition, configuration, xtal

    os.environ.setdefault("CASM_PREFIX", libcasm.__path__[0])
    os.environ.setdefault("CASM_SOFLAGS", "-shared -Wl,--no-as-needed")
    names = list(space.lattice.species[0])
    bare = xtal.Prim(xtal.Lattice(space.lattice.cell.T.copy()), np.zeros((3, 1)), [names])
    prim = configuration.Prim(bare)
    unit = np.eye(len(names))
    specs = bset.make_clex_basis_specs(
        prim, max_length=[0, 0, *cutoffs], occ_site_basis_functions_specs="occupation"
    )
    with tempfile.TemporaryDirectory() as folder:
        source, _, _ = bset.write_clexulator(
            prim, specs, bset_dir=Path(folder), project_name="peer", verbose=False
        )
        axes = composition.CompositionConverter(names, unit).to_dict()
        data = {
            "prim": bare.to_dict(),
            "composition_axes": axes,
            "basis_sets": {"own": {"source": str(source)}},
        }

        def system(values):
            file = Path(folder, "eci.json")
            file.write_text(json.dumps(list(enumerate(values))))
            clex = {"basis_set": "own", "coefficients": str(file)}
            return clexmonte.System.from_dict(data | {"clex": {"formation_energy": clex}})

        def state(matrix, labels, **conditions):
            made = configuration.Configuration(configuration.Supercell(prim, matrix))
            made.set_occupation(labels)
            return clexmonte.MonteCarloState(made, {"temperature": 600.0} | conditions)

        draft = system([0.0])
        examples = []
        near = clexulator.SuperNeighborList(np.diag([3, 4, 5]), draft.prim_neighbor_list)
        for labels in random_labels(space, 60):
            one = state(np.diag([3, 4, 5]), labels)
            found = one.configuration.to_structure()
            atoms = Atoms(
                found.atom_type(),
                found.atom_coordinate_cart().T,
                cell=found.lattice().column_vector_matrix().T,
                pbc=True,
            )
            own = clexulator.Correlations(
                near, draft.basis_set("own"), one.configuration.dof_values
            )
            examples.append((atoms, np.array(own.per_unitcell(own.per_supercell()))))
        fitted = system(translated(space, eci, examples))
    labels = np.random.default_rng(0).permutation(np.arange(SITES) % len(names))
    for method, conditions in [
        ("semigrand_canonical", {"param_chem_pot": [0.0] * (len(names) - 1)}),
        ("canonical", {"mol_composition": (np.bincount(labels) / SITES).tolist()}),
    ]:
        calculator = clexmonte.MonteCalculator(method, fitted)
        now = state(10 * CUBE, labels, **conditions)

        def sweeps(count, calculator=calculator, now=now):
            cutoff = {"cutoff": {"count": {"min": count, "max": count}}}
            asked = {
                "sampling": {"sample_by": "pass", "period": count, "quantities": []},
                "completion_check": cutoff,
            }
            calculator.run_fixture(
                now, calculator.make_sampling_fixture_params_from_dict(asked, "speed")
            )
            return count * SITES

        yield rate(sweeps)


def monte_carlo():
    for name, space, eci, cutoffs in models():
        peers = zip(casms(space, eci, cutoffs), icets(space, eci, cutoffs), strict=True)
        for is_canonical, (casm, slower) in enumerate(peers):
            one, batch = (ours(space, eci, is_canonical, replicas) for replicas in (1, 64))
            ensemble = "canonical" if is_canonical else "semi-grand"
            yield {
                "model": name,
                "ensemble": ensemble,
                "icet": slower,
                "CASM": casm,
                "one chain": one,
                "batch": batch,
                "one / CASM": one / casm,
                "batch / CASM": batch / casm,
            }


def objective(atoms):
    """sqsgenerator's: the sum of |Warren-Cowley| over four shells and the unlike pairs."""
    one, other, lengths = neighbor_list("ijd", atoms, 5.7 if len(atoms) == 108 else 5.4)
    kinds = np.unique(atoms.numbers, return_inverse=True)[1]
    count = len(set(atoms.numbers))
    shells = np.unique(lengths.round(3), return_inverse=True)[1]
    seen = np.zeros((4, count, count))
    np.add.at(seen, (shells, kinds[one], kinds[other]), 1)
    return float(np.triu(abs(1 - seen / seen.sum((1, 2), keepdims=True) * count**2), 1).sum())


def quasirandom():
    import sqsgenerator
    from icet.tools.structure_generation import generate_sqs_from_supercells

    cases = [
        ("fcc", 4.0, "Cu Ag Au", 3 * CUBE, 5.7),
        ("bcc", 3.2, "W Mo Nb Ta V", 5 * np.eye(3, dtype=int), 5.4),
    ]
    for kind, edge, species, matrix, cutoff in cases:
        names = species.split()
        lattice = ParentLattice.named(kind, edge, names)
        shares = dict.fromkeys(names, 1 / len(names))

        def mine(seed, steps, lattice=lattice, shares=shares, matrix=matrix):
            return sqs(
                lattice, shares, supercell=matrix.tolist(), triplets=0, steps=steps, seed=seed
            ).ordering.to_atoms()

        start = mine(0, 1)
        space = icet.ClusterSpace(bulk(names[0], kind, a=edge), [cutoff], names)

        def annealed(seed, space=space, start=start, shares=shares):
            return generate_sqs_from_supercells(
                space, [start], shares, T_start=0.02, n_steps=30_000, random_seed=seed
            )

        def shuffled(_, start=start, names=names):
            structure = {
                "lattice": start.cell.tolist(),
                "coords": start.get_scaled_positions().tolist(),
                "species": list(start.symbols),
            }
            config = {
                "structure": structure,
                "iterations": 2_000_000,
                "thread_config": [1],
                "shell_weights": dict.fromkeys(range(1, 5), 1.0),
                "composition": dict.fromkeys(names, len(start) // len(names)),
            }
            return sqsgenerator.to_ase(
                sqsgenerator.optimize(sqsgenerator.parse_config(config)).best().structure()
            )

        ways = {
            "icet": annealed,
            "sqsgenerator": shuffled,
            "matexplore, short": lambda seed: mine(seed, 150_000),
            "matexplore, long": lambda seed: mine(seed, 22_000_000),
        }
        for name, make in ways.items():
            for seed in range(3):
                began = time.process_time()
                atoms = make(seed)
                yield {
                    "case": f"{kind}, {len(names)} species",
                    "tool": name,
                    "seed": seed,
                    "seconds": time.process_time() - began,
                    "objective": objective(atoms),
                }


def main():
    studies = {"monte_carlo": monte_carlo, "quasirandom": quasirandom}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=studies, default=list(studies))
    logging.getLogger("icet").setLevel("ERROR")
    torch.set_num_threads(1)
    for name in parser.parse_args().studies:
        rows = [print(row, flush=True) or row for row in studies[name]()]
        pd.DataFrame(rows).to_csv(RESULTS / f"{name}_speed.csv", index=False, float_format="%.3g")


if __name__ == "__main__":
    main()
