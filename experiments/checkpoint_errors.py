"""The model card's errors: our model beside the original CGCNN's, on our test crystals."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import gap_data
import pandas as pd

from matexplore import predict
from matexplore.crystals import iter_structures
from matexplore.features import Extractor


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="trained on mp_gap; by default the shipped one")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "results")
    args = parser.parse_args(arguments)
    data, extractor = gap_data.folder(), Extractor.load(args.model)

    parts = gap_data.pretraining_parts(extractor)
    test = {name: s for name, s in iter_structures(data / "mp_gap") if name in parts[2]}
    gaps = pd.Series({name: structure.properties["band_gap"] for name, structure in test.items()})
    rows = []
    for name, model in {
        "ours": args.model,
        "original": data / "cgcnn_reference/band-gap.pth.tar",
    }.items():
        error = (predict(test, model=model) - gaps).abs()
        for kind, errors in {
            "all": error,
            "metals": error[gaps == 0],
            "non-metals": error[gaps > 0],
        }.items():
            summary = {"mae": errors.mean(), "median": errors.median(), "worst": errors.max()}
            rows.append({"model": name, "crystals": kind, "count": len(errors), **summary})
    table = pd.DataFrame(rows)
    table.to_csv(args.output / "checkpoint_errors.csv", index=False, float_format="%.4g")
    print(table.to_string(index=False, float_format="%.4g"))

    highest = max(extractor.run(c.graph for c in part.values())[1].max() for part in parts)
    print(f"mp_gap: predictions reach {highest:.2f} eV")
    for path in sorted((data / "measured_gap").glob("*.extxyz.xz")):
        predicted = predict(path, model=args.model)
        own = pd.DataFrame({name: s.properties for name, s in iter_structures(path)}).T
        bias = (predicted - own["band_gap"]).mean()
        error = (predicted - own["band_gap_pbe"]).dropna().astype(float).abs()
        print(
            f"{path.name}: predictions reach {predicted.max():.2f} eV, lie {bias:+.2f} eV from "
            f"the labels, and miss PBE by {error.mean():.2f} eV, at worst by",
            error.nlargest(3).round(1).to_dict(),
        )


if __name__ == "__main__":
    main()
