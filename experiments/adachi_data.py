"""The files published with Adachi 2021, from MATEXPLORE_DATA or from the author's repository."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pooch

from matexplore import Pool

TARGET = 2.534
URL = (
    "https://raw.githubusercontent.com/ma921/BanditMaterialsExplorer/"
    "ae06170a4c6dfaa61f429c7212139d8c08a5c3fb/"
)
SHA256 = {
    "database/db_true.csv": "772e8c9815f073401d3509e6718c4f3112b5d00c3326c9f88dc702549383a0c0",
    "database/descriptors.csv": "236d103383398f0e04b3dafa25eaa1c42766650ffc9236e42c50462b7bb7181a",
    "database/prior.csv": "503747774075d04ea6272237c5f41c546d5d3c194577f03b92d553613292188e",
    "results/best.csv": "09c3e9cfa1a581e2ec84136aebb381f63964e3e641dcd26463baaabaaa344323",
    "results/human_expert.csv": "ae951f22a2e2df45bd5be6bbbc3d0a8687a0bb192933f987877a3cd5a69d8dc0",
}


@dataclass(frozen=True)
class Paper:
    """The pool is in the row order of db_true.csv. Curves are (runs, trials) of least errors."""

    pool: Pool
    gaps: dict[str, float]
    known: list[str]
    published: np.ndarray
    humans: np.ndarray


def shared_file(name: str) -> Path | None:
    folder = os.environ.get("MATEXPLORE_DATA")
    return Path(folder, name) if folder and Path(folder, name).exists() else None


def fetch(name: str) -> Path:
    """`name` is a key of SHA256. A download is checked against it, and cached."""
    local = shared_file(f"adachi2021/{Path(name).name}")
    cache = pooch.os_cache("matexplore") / "adachi2021"
    return local or Path(pooch.retrieve(URL + name, SHA256[name], Path(name).name, cache))


def load() -> Paper:
    tables = {Path(name).stem: pd.read_csv(fetch(name), index_col=0) for name in SHA256}
    gaps = tables["db_true"].set_index("crystal_name")["indirect_bandgap (eV)"]
    return Paper(
        Pool(gaps.index, tables["descriptors"].loc[gaps.index]),
        gaps.to_dict(),
        tables["prior"]["crystal_name"].tolist(),
        tables["best"].to_numpy().T,
        tables["human_expert"].to_numpy().T,
    )
