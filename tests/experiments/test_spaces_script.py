import numpy as np
import pandas as pd
import pytest

from experiments.search import related_tasks, space_tasks, spaces


def test_the_laboratory_tasks_are_zero_at_a_point_of_their_space():
    mixed = {"T": 150, "hours": 6, "dopant": 0.15, "solvent": "DMF", "gas": "Ar"}
    blend = dict.fromkeys((f"p{n}" for n in range(8)), 0) | {"p1": 0.5, "p4": 0.3, "p6": 0.2}
    for task, best in zip(space_tasks.LABORATORY.values(), [mixed, blend], strict=True):
        assert task.distance(best) == pytest.approx(0)
        assert min(map(task.distance, task.start(0).to_dict("records"))) > 0


def test_a_summary_takes_geometric_means_over_starts_and_tasks():
    runs = pd.DataFrame({"task": ["a", "a", "b"], "score": np.log([1, 16, 9]), "seconds": 1.0})
    row = spaces.summary(runs.assign(method="ours"), is_log=True).loc["ours"]
    assert row[["a", "b", "all"]].tolist() == pytest.approx([4, 9, 6])


def test_a_reaction_at_two_other_temperatures_helps(data):
    tasks = [related_tasks.task("arylation_temperature", "90C", start) for start in range(4)]
    ranks = {
        how: sum(
            related_tasks.log_rank(task, related_tasks.ours(related_tasks.altered(task, how)))
            for task in tasks
        )
        for how in ["as they are", "left out"]
    }
    assert ranks["as they are"] < ranks["left out"]
