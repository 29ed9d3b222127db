"""Any sequence of calls on a campaign file agrees with a model made of lists and sets."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from matexplore import Campaign, Maximize, Pool, Target, Window
from matexplore.errors import InputError, PoolExhaustedError

ROWS = st.integers(0, 11)
RESULTS = st.sampled_from([0.0, 1.5, -2.0, 3.25, 400.0, "failed", "impossible"])


def pool_of(rows):
    return Pool(rows, [[row, row % 3] for row in rows])


class LifeCycle(RuleBasedStateMachine):
    @initialize(method=st.sampled_from(["auto", "random"]))
    def start(self, method):
        self.folder = tempfile.TemporaryDirectory()
        path = Path(self.folder.name, "c.db")
        self.size = 8
        self.most = 99
        self.campaign = Campaign(pool_of(range(8)), Target(1), method, path=path)
        self.results = []
        self.written = 0
        self.pending = set()

    def teardown(self):
        if hasattr(self, "folder"):
            self.folder.cleanup()

    def note(self, row, result):
        self.results.append((row, result))
        self.written += 1

    @rule(row=ROWS, result=RESULTS)
    def record(self, row, result):
        if row >= self.size:
            with pytest.raises(InputError):
                self.campaign.record({0: 1.0, row: result})
            return
        self.campaign.record({row: result})
        self.note(row, result)
        self.pending.discard(row)

    @rule(row=ROWS, result=RESULTS)
    def correct(self, row, result):
        own = [i for i, (other, _) in enumerate(self.results) if other == row]
        if not own:
            with pytest.raises(InputError):
                self.campaign.record({row: result}, correct=True)
            return
        self.campaign.record({row: result}, correct=True)
        values = [i for i in own if type(self.results[i][1]) is type(result) is float]
        verdicts = [i for i in own if self.results[i][1] == "impossible"]
        del self.results[(values or verdicts or own)[-1]]
        self.note(row, result)
        if result != "failed":
            self.pending.discard(row)

    @rule(row=ROWS)
    def retract(self, row):
        if own := [i for i, (other, _) in enumerate(self.results) if other == row]:
            self.campaign.retract(row)
            del self.results[own[-1]]

    @rule(count=st.integers(1, 4))
    def suggest(self, count):
        closed = {row for row, result in self.results if result != "failed"}
        free = {row for row in range(self.size) if row <= self.most} - closed - self.pending
        if not free:
            with pytest.raises(PoolExhaustedError):
                self.campaign.suggest(count)
            return
        chosen = list(map(int, self.campaign.suggest(count)["id"]))
        assert len(free.intersection(chosen)) == len(chosen) == min(count, len(free))
        self.pending.update(chosen)

    @rule()
    def withdraw(self):
        if self.pending:
            self.campaign.withdraw(self.pending.pop())

    @rule(size=st.integers(1, 12))
    def add(self, size):
        assert self.campaign.add(pool_of(range(size))).added == max(size - self.size, 0)
        self.size = max(size, self.size)

    @rule(most=ROWS)
    def filter(self, most):
        self.campaign.filter(where=f"x1 <= {most}", clear=True)
        self.most = most

    @rule(goal=st.sampled_from([Maximize(), Window(1, 2), Target(-1)]))
    def change_the_goal_from_another_handle(self, goal):
        Campaign.open(self.campaign.path).set_goal(goal)
        assert self.campaign.goal == goal

    @rule()
    def import_its_own_export(self):
        if self.results:
            self.campaign.observations().to_csv(sheet := Path(self.folder.name, "sheet.csv"))
            assert self.campaign.record_table(sheet) == (0, len(self.results))

    @rule()
    def reopen(self):
        self.campaign = Campaign.open(self.campaign.path)

    @invariant()
    def agrees(self):
        state = self.campaign.core.state()
        held = [(e.row, e.status if e.value is None else e.value) for e in state.current]
        assert held == self.results
        assert sorted(entry.row for entry in state.pending) == sorted(self.pending)
        assert len(self.campaign.observations(history=True)) == self.written


TestLifeCycle = LifeCycle.TestCase
TestLifeCycle.settings = settings(max_examples=25, stateful_step_count=30)
