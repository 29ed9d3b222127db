import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("ax")

from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig

from matexplore import Campaign, Maximize, Minimize, Mixture, Pool, Range, SearchSpace, Target
from matexplore.ax import from_ax, search_pool, to_ax
from matexplore.errors import InputError

COLUMNS = ["id", "property", "value", "sd", "status", "note"]


@pytest.fixture
def campaign(pool, known, tmp_path):
    campaign = Campaign(pool, Target(3), path=tmp_path / "c.db", property_name="gap")
    campaign.record(known)
    return campaign


def reloaded(client, tmp_path):
    client.save_to_json_file(str(tmp_path / "ax.json"))
    return Client.load_from_json_file(str(tmp_path / "ax.json"))


def test_a_campaign_survives_the_trip_through_a_saved_client(tmp_path):
    # Past Ax's limit on choices, with equal rows, a constant, and names that SymPy would run.
    ids = ["3_0", "007", *(f"c{row}" for row in range(2, 1200))]
    pool = Pool(ids, np.c_[np.arange(1200) // 2, np.ones(1200)])
    options = {"property_name": "Band gap (eV)", "limits": ["1e-7 < E <= 5"]}
    first, second = (Campaign(pool, Target(3), **options) for _ in range(2))
    first.record({"3_0": {"Band gap (eV)": 2.5, "E": 1}, "007": 4}, note="film")
    first.record({"007": 4.5, "c1199": 1.0}, sd=0.1)
    first.record({"c5": "failed", "c6": "impossible"})
    first.reserve("c7")
    client = reloaded(to_ax(first), tmp_path)
    summary = client.summarize()
    assert list(summary["trial_status"]) == ["COMPLETED"] * 4 + ["FAILED", "ABANDONED", "RUNNING"]
    assert list(summary["distance_to_goal"][:4]) == [0.5, 1, 1.5, 2]
    assert (from_ax(first, client), from_ax(second, client)) == ((0, 7), (7, 0))
    assert from_ax(second, client) == (0, 7)
    tables = [c.observations()[COLUMNS].sort_values(COLUMNS[:3]) for c in (first, second)]
    assert tables[0].reset_index(drop=True).equals(tables[1].reset_index(drop=True))


def test_a_corrected_value_does_not_come_back_from_an_older_export(campaign):
    client = to_ax(campaign)
    campaign.record({"c0": 1.0}, correct=True)
    assert from_ax(campaign, client) == (0, 12)


def test_an_export_opens_with_ax_alone(campaign, tmp_path):
    to_ax(campaign).save_to_json_file(str(tmp_path / "ax.json"))
    code = (
        "from ax.api.client import Client; import sys; "
        "print(Client.load_from_json_file(sys.argv[1]).get_best_parameterization(False)[3])"
    )
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "ax.json"], capture_output=True)
    assert done.stdout.decode().strip() == campaign.status()["best"]["id"], done.stderr


def test_the_node_proposes_what_the_campaign_would_across_a_reload(
    campaign, pool, known, answers, tmp_path
):
    twin = Campaign(pool, Target(3))
    client = to_ax(campaign)
    twin.record(known)
    search_pool(client, campaign)
    for _ in range(2):
        trials = client.get_next_trials(2)
        names = [pool.ids[parameters["row"]] for parameters in trials.values()]
        assert names == list(twin.suggest(2)["id"])
        for index, name in zip(trials, names, strict=True):
            client.complete_trial(index, {"gap": answers[name]})
            twin.record({name: answers[name]})
        client = reloaded(client, tmp_path)
    assert from_ax(campaign, client) == (2, 14)


def test_a_client_of_a_campaign_in_memory_saves_and_says_what_it_lacks(pool, tmp_path):
    campaign = Campaign(pool, Maximize())
    search_pool(client := to_ax(campaign), campaign)
    client = reloaded(client, tmp_path)
    with pytest.raises(InputError, match="search_pool again"):
        client.get_next_trials(1)


def test_results_come_from_experiments_that_users_set_up(pool):
    by_id = Client()
    by_features = Client()
    by_id.configure_experiment([ChoiceParameterConfig("crystal", pool.ids, "str", False)], name="a")
    ranges = [RangeParameterConfig(name, (-9, 9), "float") for name in pool.feature_names]
    by_features.configure_experiment(ranges, name="b")
    point = dict(zip(pool.feature_names, pool.features[8].tolist(), strict=True))
    campaign = Campaign(pool, Maximize(), property_name="gap")
    for client, parameters in ((by_id, {"crystal": "c5"}), (by_features, point)):
        client.configure_optimization("Gap")
        client.complete_trial(client.attach_trial(parameters), {"Gap": (2.0, 0.1), "other": 1.0})
        assert from_ax(campaign, client) == (1, 0)
    assert list(campaign.observations()["id"]) == ["c5", "c8"]
    by_features.complete_trial(by_features.attach_trial(point | {"x1": 8.0}), {"Gap": 1.0})
    with pytest.raises(InputError, match=r"trial 1 of b: .* not those of one candidate"):
        from_ax(campaign, by_features)


def test_a_trial_counts_once_however_it_is_entered_or_changed(campaign, pool):
    search_pool(client := to_ax(campaign), campaign)
    trials = client.get_next_trials(2)
    (slip, twice) = trials
    names = [pool.ids[trial["row"]] for trial in trials.values()]
    client.complete_trial(slip, {"gap": 24.0})
    client.complete_trial(twice, {"gap": 2.5})
    campaign.record({names[1]: 2.5})
    assert from_ax(campaign, client) == (1, 13)
    client.attach_data(slip, {"gap": 2.4})
    client.attach_data(0, {"gap": 0.5})  # an exported one
    assert (from_ax(campaign, client), from_ax(campaign, client)) == ((2, 12), (0, 14))
    values = campaign.observations().set_index("id")["value"]
    assert (len(values), list(values[[*names, "c0"]])) == (14, [2.4, 2.5, 0.5])


def test_odd_trials_neither_block_the_loop_nor_vanish(campaign, caplog):
    campaign.set_goal(limits="density < 5")
    search_pool(client := to_ax(campaign), campaign)
    empty, stopped, misspelt = client.get_next_trials(3)
    client.complete_trial(empty, {"gap": float("nan")})
    client.attach_data(stopped, {"gap": 1.0})
    client.mark_trial_early_stopped(stopped)
    client.complete_trial(misspelt, {"gapp": 1.0})
    client.attach_data(0, {"density": 4.0})
    assert from_ax(campaign, client).added == 3
    assert (campaign.status()["n_failed"], campaign.status()["n_pending"]) == (2, 1)
    assert f"trial {misspelt} of matexplore: holds no metric" in caplog.text


def test_the_node_gives_what_is_left_of_a_pool_with_integer_ids():
    campaign = Campaign(Pool([7, 8, 9], np.eye(3)), Maximize())
    client = Client()
    client.configure_experiment([ChoiceParameterConfig("id", [7, 8, 9], "int", False)])
    client.configure_optimization("gap")
    search_pool(client, campaign)
    trials = client.get_next_trials(5)
    assert sorted(trial["id"] for trial in trials.values()) == [7, 8, 9]
    client.complete_trial(0, {"gap": 1.0})
    assert from_ax(campaign, client) == (1, 0)
    assert campaign.status()["best"]["id"] == str(trials[0]["id"])


def test_a_limit_on_the_objective_and_a_late_name_do_not_stop_ax(pool, known, caplog):
    campaign = Campaign(pool, Maximize(), limits="value < 9")
    campaign.record(known)
    client = to_ax(campaign)
    assert "left out the limits on value" in caplog.text
    campaign.set_goal(property_name="gap", limits=())
    assert from_ax(campaign, client) == (0, 12)


def test_a_bound_never_becomes_a_value_in_ax(pool, caplog):
    campaign = Campaign(pool, Target(3), property_name="gap")
    campaign.record({"c0": "<1", "c1": 2})
    client = to_ax(campaign)
    assert len(client._experiment.trials) == 1 and "1 results that are bounds" in caplog.text
    assert from_ax(campaign, client).added == 0


def test_several_goals_become_axs_objectives_and_come_back(pool, known):
    goals = {"gap": Target(3), "mass": Maximize()}
    campaign = Campaign(pool, goals)
    copy = Campaign(pool, goals)
    campaign.record({name: {"gap": value, "mass": -value} for name, value in known.items()})
    client = to_ax(campaign)
    search_pool(client, campaign)
    frontier = client.get_pareto_frontier(use_model_predictions=False)
    assert {name for *_, name in frontier} <= set(campaign.front()["id"]) and frontier
    from_ax(copy, client)
    assert copy.front().equals(campaign.front())


def test_a_limit_called_baseline_stays_absolute_and_its_values_come_back(pool):
    options = {"property_name": "gap", "limits": "baseline_drift < 0.5"}
    campaign, copy = (Campaign(pool, Maximize(), **options) for _ in range(2))
    campaign.record({"c0": {"gap": 1, "baseline_drift": 0.2}})
    client = to_ax(campaign)
    (constraint,) = client._experiment.optimization_config.outcome_constraints
    assert (constraint.relative, constraint.bound) == (False, 0.5)
    from_ax(copy, client)
    values = copy.observations().set_index("property")["value"]
    assert values.to_dict() == {"gap": 1, "baseline_drift": 0.2}


def test_the_node_keeps_fixed_parameters_and_a_known_goal_needs_no_metric():
    table = pd.DataFrame({"T": [300, 400, 500] * 4, "hours": np.repeat([1, 2, 3, 4], 3)})
    campaign = Campaign(Pool.from_table(table), {"gap": Maximize(), "hours": Minimize()})
    campaign.record({name: int(name) for name in campaign.pool.ids[:5]})
    client = to_ax(campaign)
    search_pool(client, campaign)
    trials = client.get_next_trials(2, fixed_parameters={"x_T": 400})
    assert [trial["x_T"] for trial in trials.values()] == [400, 400]
    client.complete_trial(next(iter(trials)), {"gap": 9.0})
    assert from_ax(campaign, client).added == 1


def test_a_search_space_goes_to_ax_and_back(caplog):
    settings = {
        "T": Range(80, 180, step=1),
        "E": Range(0.5, 24),
        "conc": Range(1e-4, 1, log=True),
        "solvent": {"smiles": {"DMF": "CN(C)C=O", "water": "O"}},
        "cation": Mixture(["Cs", "FA", "MA"], at_most=2),
    }
    space = SearchSpace(settings, ["T + 10 * E <= 300", "if solvent = water then T <= 100"])
    campaign = Campaign(space, Maximize(), property_name="y")
    campaign.run(lambda one: one.settings["T"], trials=4)
    campaign.record({"T=200, E=1, conc=0.1, solvent=DMF, Cs=1, FA=0, MA=0": 7})
    client = to_ax(campaign)
    constraints = client._experiment.search_space.parameter_constraints
    assert ({"T": 1, "E_": 10}, 300) in [(c.constraint_dict, c.bound) for c in constraints]
    assert "at most 2 parts" in caplog.text and "if solvent" in caplog.text
    own = {"T": 99, "E_": 2.0, "conc": 0.01, "solvent": "water", "Cs": 0.5, "FA": 0.5, "MA": 0.0}
    client.complete_trial(client.attach_trial(own), {"y": 5.0})
    assert from_ax(campaign, client) == (1, 5)
    search_pool(client, campaign)
    for trial, point in client.get_next_trials(2, fixed_parameters={"T": 120}).items():
        assert (point["T"], point["solvent"]) == (120, "DMF") and point["E_"] <= 18
        client.complete_trial(trial, {"y": 1.0})
    assert from_ax(campaign, client).added == 2 and campaign.status()["n_pending"] == 0
