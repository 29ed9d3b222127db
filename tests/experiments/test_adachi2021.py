import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest

from experiments.search import adachi2021
from matexplore.demo import adachi


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder served on the loopback address in place of the paper's repository."""
    served = tmp_path / "served"
    for folder in ("database", "results"):
        (served / folder).mkdir(parents=True)
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setattr(adachi, "URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(adachi.pooch, "os_cache", lambda name: tmp_path / name)
        monkeypatch.delenv("MATEXPLORE_DATA", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield served
        server.shutdown()


def test_a_download_is_checked_and_then_cached(mirror, monkeypatch):
    name = "database/prior.csv"
    monkeypatch.setitem(adachi.SHA256, name, hashlib.sha256(b"right").hexdigest())
    (mirror / name).write_bytes(b"wrong")
    with pytest.raises(ValueError, match="does not match"):
        adachi.fetch(name)
    (mirror / name).write_bytes(b"right")
    assert adachi.fetch(name).read_bytes() == b"right"
    (mirror / name).unlink()
    assert adachi.fetch(name).read_bytes() == b"right"


def test_the_pinned_checksums_fit_the_papers_files(data, mirror):
    for name in adachi.SHA256:
        (mirror / name).write_bytes((data / "adachi2021" / name.split("/")[1]).read_bytes())
    paper = adachi.load()
    assert (paper.pool.features.shape, len(paper.known)) == ((6218, 12), 100)
    # The descriptors are in another row order; matched rightly, they explain the labels.
    design = np.c_[paper.pool.features, np.ones(6218)]
    gaps = list(paper.gaps.values())
    assert abs(design @ np.linalg.lstsq(design, gaps, rcond=None)[0] - gaps).mean() < 0.15


def test_the_efficiency_ratio():
    assert adachi2021.efficiency(np.array([9, 5, 3, 2, 1, 0]), np.array([9, 8, 7, 6, 5, 4.6])) == 3


def test_the_script_recovers_the_published_figures_and_our_methods_find_the_target(
    data, tmp_path, monkeypatch
):
    distances = {}
    searches = adachi2021.searches

    def noted(paper, method, *arguments):
        return distances.setdefault(method, searches(paper, method, *arguments))

    monkeypatch.setattr(adachi2021, "searches", noted)
    folders = ["--output", str(tmp_path), "--cache", str(tmp_path / "runs")]
    adachi2021.main(["--runs", "1", "--jobs", "1", *folders])
    table = pd.read_csv(tmp_path / "adachi2021.csv", index_col=0)
    errors = table["error_30"]
    assert errors["humans"] == pytest.approx(0.0919, abs=1e-4)
    assert errors["discrete-bo, as published"] == pytest.approx(0.0348, abs=1e-4)
    assert errors["random, exact"] == pytest.approx(0.290, abs=1e-3)
    assert (tmp_path / "adachi2021.png").stat().st_size > 10_000

    assert errors["auto"] < errors["discrete-bo, as published"]
    assert errors["discrete-bo"] < 0.1
    assert errors["continuous-bo"] < 0.1
    # One pick can be near by luck, but not half of them. Half of the pool is 2.1 eV away.
    typical = {method: np.median(runs) for method, runs in distances.items()}
    assert typical["auto"] < 0.4
    assert typical["discrete-bo"] < 1.2
    assert typical["continuous-bo"] < 1.2
    assert typical["random"] > 1.5
