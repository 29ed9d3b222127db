from experiments.data import alloy_data
from experiments.expansions import alloys


def test_suggestions_beat_random_order_on_a_real_database(data):
    alloy = alloy_data.load("AgPd")
    _, ours, random = alloys.hull_replay(alloy, seed=1000)
    assert ours < random / 2
    random_error, errors = alloys.error_replay(alloy, seed=1000)
    assert errors[-1] < min(errors[0], 1.1 * random_error)
