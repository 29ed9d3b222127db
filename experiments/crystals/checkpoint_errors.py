"""The model card's figures, beyond those that `pretrain` prints."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from pymatgen.analysis.structure_matcher import StructureMatcher

from experiments import RESULTS
from experiments.data import gap_data
from matexplore import predict
from matexplore.crystals import iter_structures
from matexplore.demo.textbook import textbook_crystals
from matexplore.features import Extractor

NEAR = 0.7  # eV
SWOLLEN = 1.2  # times a crystal's edges, which no training crystal is like


def twins(textbook, database):
    """For each textbook crystal that the database holds, its entry of the nearest density."""
    by_formula = {}
    for structure in database.values():
        by_formula.setdefault(structure.reduced_formula, []).append(structure)
    matcher = StructureMatcher()
    found = {}
    for name, own in textbook.items():
        alike = [one for one in by_formula.get(own.reduced_formula, []) if matcher.fit(own, one)]
        if alike:
            found[name] = min(alike, key=lambda one: abs(one.density - own.density))
    return found


def gaps_of(structures):
    return pd.Series({name: own.properties["band_gap"] for name, own in structures.items()})


def figures(model):
    data = gap_data.folder()
    extractor = Extractor.load(model)
    test_ids = gap_data.pretraining_parts(extractor)[2]
    textbook = textbook_crystals()[0]
    elements = {own.composition.chemical_system for own in textbook.values()}
    kept = {
        name: own
        for name, own in iter_structures(data / "mp_gap")
        if name in test_ids or own.composition.chemical_system in elements
    }

    test = {name: kept[name] for name in test_ids}
    original = predict(test, model=data / "cgcnn_reference/band-gap.pth.tar")
    yield "test error before the refit", extractor.training["test_mae"]
    yield "test error of the original CGCNN", (original - gaps_of(test)).abs().mean()

    relaxed = twins(textbook, kept)
    measured = {name: textbook[name] for name in relaxed}
    yield "textbook crystals in mp_gap", len(relaxed)
    for cells, structures in ("relaxed", relaxed), ("measured", measured):
        predicted = predict(structures, model=model)
        errors = (predicted - gaps_of(relaxed)).abs()
        yield f"of those, share within {NEAR} eV, in {cells} cells", (errors <= NEAR).mean()
        yield f"cubic BN in its {cells} cell", predicted["BN"]
        print(f"furthest off in {cells} cells:", errors.nlargest(5).round(2).to_dict())
    yield "cubic BN by DFT", gaps_of(relaxed)["BN"]

    for scale in 1, SWOLLEN:
        scaled = {k: own.copy().scale_lattice(own.volume * scale**3) for k, own in measured.items()}
        table = predict(scaled, model=model, intervals=True)
        above = (table["high"] - table["prediction"]).median()
        yield f"median half-width of their intervals, edges times {scale}", above


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="trained on mp_gap; by default the shipped one")
    parser.add_argument("--output", type=Path, default=RESULTS)
    args = parser.parse_args(arguments)
    table = pd.DataFrame(figures(args.model), columns=["quantity", "value"])
    table.to_csv(args.output / "checkpoint_errors.csv", index=False, float_format="%.4g")
    print(table.to_string(index=False, float_format="%.4g"))


if __name__ == "__main__":
    main()
