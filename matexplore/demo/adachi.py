"""The files published with Adachi 2021, from MATEXPLORE_DATA or from the author's repository."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pooch

from matexplore.errors import InputError
from matexplore.pool.pool import Pool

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
_CELL = ["length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma"]


@dataclass(frozen=True)
class Paper:
    """The paper's pool, its answers, and how its method and its human experts fared."""

    pool: Pool  # in the row order of db_true.csv
    gaps: dict[str, float]  # in eV, by id
    cells: pd.DataFrame  # the lattice constants and angles, by id
    known: list[str]  # the ids whose gaps are known at the start
    published: np.ndarray  # (runs, trials): the least error so far of the paper's method
    humans: np.ndarray  # (people, trials): the same for each person
    people: list[str]  # the name of each row of `humans`


def shared_file(name: str) -> Path | None:
    """Return the path of this file under MATEXPLORE_DATA, or None if it is not there."""
    folder = os.environ.get("MATEXPLORE_DATA")
    return Path(folder, name) if folder and Path(folder, name).exists() else None


def fetch(name: str) -> Path:
    """Return the path of a file that SHA256 lists. A download is checked, and cached."""
    file_name = Path(name).name
    if local := shared_file(f"adachi2021/{file_name}"):
        return local
    cache = pooch.os_cache("matexplore") / "adachi2021"
    try:
        return Path(pooch.retrieve(URL + name, SHA256[name], fname=file_name, path=cache))
    except ValueError as error:
        raise InputError(f"{URL}{name}: does not match its checksum; try again later") from error
    except OSError as error:
        raise InputError(
            f"{URL}{name}: cannot be downloaded ({type(error).__name__}); go online, or put the "
            "paper's files in adachi2021/ under the folder that MATEXPLORE_DATA names"
        ) from error


def load() -> Paper:
    tables = {Path(name).stem: pd.read_csv(fetch(name), index_col=0) for name in SHA256}
    crystals = tables["db_true"].set_index("crystal_name")
    cells = crystals[[f"_cell_{name}" for name in _CELL]]
    return Paper(
        pool=Pool(crystals.index, tables["descriptors"].loc[crystals.index]),
        gaps=dict(zip(crystals.index, crystals["indirect_bandgap (eV)"], strict=True)),
        cells=cells.set_axis([name.partition("_")[2] for name in _CELL], axis=1),
        known=tables["prior"]["crystal_name"].tolist(),
        published=tables["best"].to_numpy().T,
        humans=tables["human_expert"].to_numpy().T,
        people=list(tables["human_expert"].columns),
    )
