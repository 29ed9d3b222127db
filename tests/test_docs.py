"""The manual's `sh` and `python` blocks run, in the folder that the demo leaves.

A block whose language is followed by a file's name is saved under that name.
"""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

from matexplore import Campaign
from matexplore.cli.app import run

ROOT = Path(__file__).parents[1]
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/**/*.md")),
    ROOT / "checkpoints/README.md",
]


def blocks(page):
    pattern = r"^```(sh|python|\w+ \S+)\n(.*?)^```"
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "demo"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matexplore.demo.walkthrough.RUNS", 2)
        assert run(["demo", str(folder)]) == 0
    return folder


def test_the_demo_leaves_a_campaign_and_a_plot_and_overwrites_nothing(demo, capsys):
    campaign = Campaign.open(demo / "campaign.db")
    trials = campaign.observations()["value"][len(pd.read_csv(demo / "measured.csv")) :]
    assert (campaign.status()["n_measured"], len(trials)) == (20, 12)
    assert abs(trials - 2.534).min() < 0.2
    assert campaign.status()["far_out"] == []
    assert (demo / "progress.png").read_bytes().startswith(b"\x89PNG")
    assert run(["demo", str(demo)]) == 1
    assert "already exists" in capsys.readouterr().err


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p)], ids=lambda page: page.name)
def test_the_examples_run(page, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo, tmp_path / "demo"))
    names = {}
    for language, code in blocks(page):
        if " " in language:
            Path(language.split()[1]).write_text(code)
            continue
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert (program, run(arguments)) == ("matexplore", 0), line


def test_the_api_reference_is_what_the_docstrings_say():
    page = runpy.run_path(str(ROOT / "docs/write_api.py"))["page"]()
    assert page == (ROOT / "docs/api.md").read_text(encoding="utf-8"), "run: make docs"


def test_the_foundation_model_example_runs(demo, monkeypatch):
    pytest.importorskip("chgnet")
    monkeypatch.chdir(demo)
    names = runpy.run_path(str(ROOT / "examples/chgnet_features.py"))
    errors = names["campaign"].predict()["mean"] - names["answers"]
    assert names["pool"].features.shape[1] == 64 and errors.abs().median() < names["answers"].std()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        slugs = [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]
        assert not anchor or anchor in slugs, f"{file}#{anchor}"
