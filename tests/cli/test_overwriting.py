"""No command replaces a file of the user's, and each replaces its own earlier output."""

import os
import subprocess
import sys
from pathlib import Path

import numba
import pytest
import typer
from numba.core.caching import FunctionCache

import matexplore
from matexplore.cli.app import app
from matexplore.thermo.engine.compiled import cached

FCC = "--lattice fcc --a 4 --species Ag,Pd"
BACKTEST = "backtest --pool pool.csv --labels answers.csv --maximize --runs 1 --trials 1"
FIT = f"ce fit all.extxyz {FCC} --property e --labels e.csv --cutoffs 3 --folds 0"
MC = "ce mc m.json --supercell 3,3,3 --sweeps 32 --temperatures 900 --mu Pd=0"


@pytest.fixture
def lab(cli, cifs):
    cli("init c.db --pool pool.csv --maximize --measured known.csv")
    cli(f"ce enumerate {FCC} --max-cells 3 -o all.extxyz")
    rows = cli(f"ce features all.extxyz {FCC} --cutoffs 3").splitlines()[1:]
    Path("e.csv").write_text(
        "id,e\n" + "".join(f"{r.split(',')[0]},{n}\n" for n, r in enumerate(rows))
    )
    cli(f"{FIT} -o m.json")
    return cli


@pytest.mark.parametrize(
    "command",
    [
        "export c.db -o out.csv",
        "export c.db --history -o out.xlsx",
        "export c.db --predictions -o out.tsv",
        "report c.db -o out.html",
        f"{BACKTEST} -o out.csv",
        f"{BACKTEST} --plot out.png",
        f"{BACKTEST} --plot out.pdf",
        f"{BACKTEST} --plot out.svg",
        "featurize cifs -o out.csv",
        "predict cifs -o out.csv",
        f"ce enumerate {FCC} --max-cells 1 -o out.extxyz",
        f"ce features all.extxyz {FCC} --cutoffs 3 -o out.csv",
        f"{FIT} -o out.json",
        f"{FIT} --table out.csv",
        "ce predict m.json all.extxyz -o out.csv",
        "ce ground-states m.json --max-cells 2 -o out.csv",
        "ce suggest m.json --max-cells 4 -n 1 -o out.csv",
        "ce design m.json --supercell 2,2,1 --maximize --sweeps 2 -o out.extxyz",
        f"{MC} -o out.csv",
        "suggest c.db -o out.csv",
    ],
)
def test_an_output_replaces_only_its_like(lab, command):
    path = Path(command.split()[-1])
    mine = "id,gap,oven\nc1,1,left\n"
    path.write_text(mine)
    assert "--force" in lab(command, fails=True) and path.read_text() == mine
    lab(f"{command} --force")
    lab(command)
    assert path.read_bytes() != mine.encode()
    path.write_bytes(edited := path.read_bytes() + b"1")
    assert "--force" in lab(command, fails=True) and path.read_bytes() == edited


def test_every_command_with_an_output_has_force():
    root = typer.main.get_command(app)
    for command in [*root.commands.values(), *root.commands["ce"].commands.values()]:
        names = {parameter.name for parameter in command.params}
        # `ce run` only adds to its own folder, and replaces nothing.
        assert command.name == "run" or "output" not in names or "force" in names, command.name


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text + "c77,gap,3.1,,,,\n",
        lambda text: text.replace("\n", ",oven\n", 1),
        lambda text: text.replace("measured,,", "measured,thin film,", 1),
        lambda text: text.replace("c1,gap,", "c1,gap,1", 1),
    ],
)
def test_an_export_that_was_worked_on_is_the_users(cli, edit):
    cli("init c.db --pool pool.csv --maximize --measured known.csv")
    cli("export c.db -o out.csv")
    cli("record c.db c1 9 --correct")
    Path("unedited.csv").write_text(text := Path("out.csv").read_text())
    Path("out.csv").write_text(edit(text))
    cli("export c.db -o out.csv", fails=True)
    cli("export c.db -o unedited.csv")


def test_a_campaign_gives_way_only_to_force(cli):
    cli("init c.db --pool pool.csv --maximize --measured known.csv")
    cli("init d.db --pool pool.csv --maximize")
    for command in ("init d.db --pool pool.csv --minimize", "report c.db -o d.db"):
        assert "holds a campaign" in cli(command, fails=True)
    assert "minimize" in cli("init d.db --pool pool.csv --minimize --force")


@pytest.mark.parametrize(
    "command",
    [
        "export c.db -o out.json",
        "export c.db -o out.csv.gz --force",
        "suggest c.db -o out.xls",
        "report c.db -o out.pdf",
        "init out.csv --pool pool.csv --maximize",
        "pool grid T=1,2 -o out.parquet",
        f"{FIT} -o out.csv",
        f"{MC} -o out.json",
        f"{MC} --snapshots out.cif",
        "ce ground-states m.json --max-cells 2 -o out.cif",
        "ce phase-diagram m.json --temperatures 900 -o out.png",
        f"ce sqs {FCC} --supercell 2,2,2 --concentration Pd=0.5 -o out.cif",
    ],
)
def test_a_suffix_that_cannot_be_obeyed_is_refused(lab, command):
    assert "out." in lab(command, fails=True) and not list(Path().glob("out.*"))


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("pool grid T=1:100:1 h=1:50:1 -o out.xlsx", "out.xlsx: cannot be written"),
        ("pool grid T=1:100:1 h=1:50:1 -o out.csv", "out.csv: cannot be written"),
        ("export c.db > /dev/full", "No space left"),
    ],
)
def test_a_full_disk_gives_one_line(cli, command, says):
    cli("init c.db --pool pool.csv --maximize --measured known.csv")
    line = f"ulimit -f 4; {sys.executable} -B -m matexplore {command}"
    settings = os.environ | {"PYTHONPATH": str(Path(matexplore.__file__).parents[1])}
    done = subprocess.run(["sh", "-c", line], capture_output=True, text=True, env=settings)
    (message,) = done.stderr.splitlines()
    assert done.returncode == 1 and says in message and not list(Path().glob("*out.*"))


def test_a_kernel_runs_though_its_cache_cannot_be_written(monkeypatch):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(FunctionCache, "save_overload", refuse)
    assert cached(numba.njit(lambda x: x + 1))(1) == 2
    assert cached(numba.njit(eval("lambda x: x + 2")))(1) == 3  # no file, so no folder either
