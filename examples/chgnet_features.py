"""CHGNet's hidden layer as the features. Run it in the folder that `matexplore demo` leaves."""

import numpy as np
from chgnet.model import CHGNet

from matexplore import Campaign, Embedding, Pool, Target, backtest, predict

network = CHGNet.load(verbose=False)


def hidden_layer(structures):
    results = [network.predict_structure(s, task="e", return_crystal_feas=True) for s in structures]
    return np.array([result["crystal_fea"] for result in results])


pool = Pool.from_structures("cifs", featurizer=Embedding(hidden_layer, label="CHGNet"))
campaign = Campaign(pool, Target(2.534))
campaign.record_table("measured.csv")
print(campaign.suggest(3))

answers = predict("cifs")  # predicted gaps stand in for a laboratory
print(backtest(pool, answers, Target(2.534), trials=5, runs=2))
