import io
import re

import pandas as pd
import pytest

from matexplore.cli.app import run
from matexplore.demo import adachi
from matexplore.demo.challenge import Challenge


@pytest.fixture(scope="module")
def paper(data):
    return adachi.load()


def listed(reply):
    return [line.split() for line in reply.splitlines()[1:-1]]


def test_browsing_hides_every_gap_that_is_not_known(paper):
    game = Challenge(paper)
    found = listed(game.answer("find ga N -O"))
    symbols = {name: set(re.findall("[A-Z][a-z]?", name)) for name in paper.pool.ids}
    wanted = sorted(n for n, held in symbols.items() if {"Ga", "N"} <= held and "O" not in held)
    assert [row[1] for row in found] == wanted[:20]
    game.answer("find")
    assert {row[1] for row in listed(game.answer("sort -gap"))} <= set(paper.known)
    rows = listed(game.answer("sort electronegativity")) + listed(game.answer("more"))
    assert [float(row[8]) for row in rows] == sorted(float(row[8]) for row in rows)
    assert all((len(row) == 11) == (row[1] in paper.known) for row in rows + found)
    for line in ("find Zz", "sort", "show", "measure 0", "measure (", "dance", "find -"):
        assert game.answer(line)
    assert "know that already" in game.answer(f"measure {paper.known[0]}")
    assert game.picks == []


def test_a_game_ends_after_thirty_trials_and_is_ranked(paper, data, monkeypatch, capsys):
    picks = [name for name in paper.pool.ids if name not in paper.known][:31]
    monkeypatch.setattr("sys.stdin", io.StringIO("".join(f"measure {n}\n" * 2 for n in picks)))
    assert run(["challenge"]) == 0
    shown = capsys.readouterr().out
    assert picks[29] in shown and picks[30] not in shown
    finals = {row[0]: float(row[-1]) for row in map(str.split, shown.splitlines()[-14:])}
    best = min(abs(paper.gaps[name] - 2.534) for name in picks[:30])
    people = pd.read_csv(data / "adachi2021/human_expert.csv", index_col=0).iloc[29]
    for who, error in {"you": best, **people}.items():
        assert finals[who] == pytest.approx(error, abs=1e-3)
    assert list(finals.values()) == sorted(finals.values())
