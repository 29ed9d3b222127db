import json

import pandas as pd
import pytest
import torch

from experiments.expansions import arnold_figures, arnold_studies
from experiments.expansions.arnold_data import SIZES, Case, paper_style


def test_the_databases_hold_the_papers_enthalpies(data):
    reference = json.loads((data / "alloys/ref_correlations_bcc_binary.json").read_text())
    exact = Case(629).exact
    assert exact.truth == reference["true_indices"]
    assert sorted(exact.y.tolist()) == pytest.approx(reference["sorted_formation_629"], abs=1e-9)
    assert [torch.linalg.matrix_rank(exact.X[:size]) for size in SIZES] == [56, 83, 97, 100]


def test_a_database_in_the_papers_style():
    structures = [ordering.to_structure() for ordering in paper_style(80, 0)]
    assert (len(structures), min(map(len, structures)), max(map(len, structures))) == (80, 2, 20)
    # B32, A13B3 twice, B2, B11, C11b twice, D03 twice
    groups = [structure.get_space_group_info()[1] for structure in structures[:9]]
    assert groups == [227, 221, 221, 221, 129, 139, 139, 225, 225]
    assert Case(80, draw=0).exact.y.min() == pytest.approx(-8)


def test_a_study_and_its_figure():
    rows = arnold_studies.transfer(Case(160, "G", 0.2))
    errors = {row["rule"]: row["error"] for row in rows if row["new"] == 1715}
    assert errors["lowest CV score"] > errors["evidence"] == pytest.approx(0.2, rel=0.1)
    assert len(arnold_figures.transfer(pd.DataFrame(rows)).axes[0].lines) == 7
