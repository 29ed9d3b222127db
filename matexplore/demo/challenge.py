"""The experiment that Adachi 2021 gave ten people: browse the crystals, and look up 30 gaps."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from pymatgen.core import Composition, Element

from matexplore.campaign.backtesting import backtest
from matexplore.demo.adachi import TARGET, Paper
from matexplore.devices import Device
from matexplore.display import aligned
from matexplore.errors import InputError, UnknownIdError
from matexplore.search.goals import Target, best_so_far

TRIALS = 30
_PAGE = 20
_SORT_NAMES = {"electronegativity": "en", "difference": "en_difference", "name": "formula"}
HELP = """\
find Ga N -O     list the crystals that have Ga and N but no O; plain "find" lists all
known            list the crystals whose gap you know
sort en          by any column; "sort -en" goes downward. en is the mean electronegativity
more             the next page
show GaN         a crystal's cell and elements; a row's number serves as its name
measure GaN      look up its gap, which costs one trial
help, quit"""


class Challenge:
    """One game. `answer` takes what the player types, and never gives away an unmeasured gap."""

    def __init__(self, paper: Paper, device: Device = None) -> None:
        self._device = device
        self._paper = paper
        self.picks = list[str]()
        self.is_over = False
        self._compositions = {name: Composition(name) for name in paper.pool.ids}
        self._table = _players_table(paper, self._compositions)
        self._listed = self._table.index  # the rows of the latest listing
        self._shown = 0  # how many of those have been shown

    @property
    def errors(self) -> np.ndarray:
        """(trials so far,): the least distance to the target."""
        goal = Target(TARGET)
        gaps = np.array([self._paper.gaps[name] for name in self.picks])
        return best_so_far(goal, goal.losses(gaps))

    def introduction(self) -> str:
        return (
            f"Find a band gap as near {TARGET} eV as you can, among {len(self._table):,} crystals. "
            f"You know {len(self._paper.known)} gaps, and may measure {TRIALS} more.\n\n{HELP}"
        )

    def answer(self, line: str) -> str:
        command, *words = line.replace(",", " ").split() or ["more"]
        commands: dict[str, Callable[[list[str]], str]] = {
            "find": self._find,
            "known": self._known,
            "sort": self._sort,
            "more": self._page,
            "show": self._show,
            "measure": self._measure,
        }
        command = command.lower()
        if command in ("quit", "exit"):
            self.is_over = True
        if self.is_over:
            return ""
        if command not in commands:
            return HELP
        try:
            return commands[command](words)
        except InputError as error:
            return str(error)

    def ranking(self) -> pd.DataFrame:
        """Return everyone's least error after as many trials as the player made, best first."""
        paper = self._paper
        made = len(self.picks)
        run = backtest(
            paper.pool,
            paper.gaps,
            Target(TARGET),
            known=paper.known,
            runs=1,
            trials=made,
            device=self._device,
        )
        curves = {
            "you": self.errors,
            **dict(zip(paper.people, paper.humans, strict=True)),
            "matexplore": run["best"].to_numpy(),
            "the paper's method, mean of 50": paper.published.mean(0),
            "random search, mean": run["random"].to_numpy(),
        }
        columns = {}
        for trials in sorted({min(mark, made) for mark in (5, 10, 20, TRIALS)}):
            columns[f"after {trials}"] = {who: curve[trials - 1] for who, curve in curves.items()}
        table = pd.DataFrame(columns).round(4)
        table.insert(0, "rank", table.iloc[:, -1].rank(method="min").astype(int))
        return table.sort_values("rank", kind="stable").rename_axis("who").reset_index()

    def _find(self, words: list[str]) -> str:
        wanted = {_element(word) for word in words if word[0] != "-"}
        barred = {_element(word[1:]) for word in words if word[0] == "-"}
        is_match = []
        for name in self._table["formula"]:
            elements = set(self._compositions[name])
            is_match.append(wanted <= elements and barred.isdisjoint(elements))
        return self._list(self._table.index[is_match])

    def _known(self, _: list[str]) -> str:
        return self._list(self._table["gap"].dropna().sort_values().index)

    def _sort(self, words: list[str]) -> str:
        word = " ".join(words).lower()
        column = _SORT_NAMES.get(word.lstrip("-"), word.lstrip("-"))
        if column not in self._table:
            raise InputError(f"sort by one of {', '.join(self._table.columns)}")
        keys = self._table.loc[self._listed, column]
        return self._list(keys.sort_values(ascending=word[0] != "-", kind="stable").index)

    def _list(self, rows: pd.Index) -> str:
        """Start a new listing of these rows, and return its first page."""
        self._listed = rows
        self._shown = 0
        return self._page([])

    def _page(self, _: list[str]) -> str:
        rows = self._listed[self._shown : self._shown + _PAGE]
        self._shown += len(rows)
        return f"{self._rows(rows)}\n{self._shown:,} of {len(self._listed):,} shown"

    def _rows(self, rows: pd.Index) -> str:
        table = self._table.loc[rows].astype(object)
        return aligned([["no.", *table.columns], *table.where(table.notna(), None).itertuples()])

    def _show(self, words: list[str]) -> str:
        row = self._row(words)
        lines: list[list[object]] = [["element", "atoms", "en", "mean ionic radius"]]
        for element, amount in self._compositions[str(self._table.at[row, "formula"])].items():
            lines.append([element, amount, _pauling(element), float(element.average_ionic_radius)])
        return f"{self._rows(pd.Index([row]))}\n\n{aligned(lines)}"

    def _measure(self, words: list[str]) -> str:
        row = self._row(words)
        name = str(self._table.at[row, "formula"])
        gap = self._paper.gaps[name]
        if name in self.picks or name in self._paper.known:
            return f"you know that already: {name} has {gap:g} eV"
        self._table.at[row, "gap"] = gap
        self.picks.append(name)
        self.is_over = len(self.picks) == TRIALS
        return f"{name} has {gap:g} eV; your best is {self.errors[-1]:.4f} eV from the target"

    def _row(self, words: list[str]) -> int:
        """Return the row that a number, a name or another spelling of a composition means."""
        word = "".join(words)
        names = self._table["formula"]
        if word.isdecimal():
            if len(words) > 1 or int(word) not in names.index:
                raise InputError(f"give one number, from {names.index[0]} to {names.index[-1]}")
            return int(word)
        matches = names.index[names == word]
        if not len(matches):
            wanted = _reduced(word)
            matches = names.index[[_reduced(self._compositions[name]) == wanted for name in names]]
        if len(matches) > 1:
            raise InputError(f"give the number of one:\n{self._rows(matches)}")
        if not len(matches):
            raise UnknownIdError.among(word, names)
        return int(matches[0])


def _players_table(paper: Paper, compositions: dict[str, Composition]) -> pd.DataFrame:
    """Return what the player may see of the crystals, sorted by formula and numbered from 1."""
    described = pd.DataFrame(map(_electronegativities, compositions.values()))
    table = paper.cells.join(described.set_axis(paper.pool.ids)).sort_index()
    table = table.rename_axis("formula").reset_index()
    table.index += 1
    table["gap"] = table["formula"].map({name: paper.gaps[name] for name in paper.known})
    return table


def _reduced(formula: str | Composition) -> dict[str, float] | None:
    """Return each element's atomic fraction, or None for what is no formula."""
    try:
        amounts = Composition(formula).get_el_amt_dict()
        return {symbol: round(n / sum(amounts.values()), 6) for symbol, n in amounts.items()}
    except (ValueError, ZeroDivisionError):
        return None


def _element(symbol: str) -> Element:
    if not Element.is_valid_symbol(symbol.capitalize()):
        raise InputError(f"{symbol!r} is no element; type symbols with spaces, as in: find Ga N")
    return Element(symbol.capitalize())


def _pauling(element: Element) -> float:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the light noble gases have none
        return float(element.X)


def _electronegativities(composition: Composition) -> dict[str, float]:
    values = np.array([_pauling(element) for element in composition])
    mean = np.average(values, weights=list(composition.values()))
    return {"en": round(mean, 2), "en_difference": round(np.ptp(values), 2)}
