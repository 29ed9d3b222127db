"""The structures to compute next."""

from collections.abc import Iterable, Sequence

import torch

from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError
from matexplore.expansion import compositions, informative
from matexplore.expansion.inversion.options import AIMS, MAX_ENTRIES
from matexplore.expansion.model import ClusterExpansion
from matexplore.expansion.ordering import Ordering
from matexplore.expansion.selecting import Selection, chunks

MAX_CANDIDATES = 200_000
MAX_PICKS = 1000


def suggest(
    model: ClusterExpansion,
    candidates: Iterable[Ordering],
    count: int = 10,
    *,
    aim: str = "error",
    ids: Sequence[str] | None = None,
    seed: int = 0,
    device: Device = None,
) -> Selection:
    """The candidates that most reduce the model's `error`, or the doubt about its `hull`.

    Those with the correlations of a structure that the model was fitted to are passed over.
    """
    if aim not in AIMS or not 1 <= count <= MAX_PICKS:
        raise InputError(f"the aim is {' or '.join(AIMS)}, and the count 1 to {MAX_PICKS:,}")
    examples, device, orderings = model.fitted_to(), resolve_device(device), list[Ordering]()
    most = min(MAX_CANDIDATES, MAX_ENTRIES // len(model.space))
    for chunk in chunks(candidates):
        if len(orderings := orderings + chunk) > most:
            raise InputError(
                f"there are over {most:,} candidates; give fewer, or lower --max-cells"
            )
    known, X = (model.space.correlations(o, device=device) for o in (examples.orderings, orderings))
    if not (fresh := informative.fresh_rows(known, X)):
        raise InputError(
            "the model can tell no candidate from those it was fitted to; give larger ones"
        )
    if aim == "error":
        rows, scores = informative.for_error(model.result, X[fresh], count)
    else:
        rows, scores = informative.for_hull(
            model.result,
            X[fresh],
            compositions.shares([orderings[row] for row in fresh]),
            (compositions.shares(examples.orderings), examples.values),
            count,
            torch.Generator().manual_seed(seed % 2**64),
        )
    picks = [fresh[row] for row in rows]
    chosen = [orderings[row] for row in picks]
    table = model.describe(chosen, ids and [ids[row] for row in picks], device=device)
    return Selection(chosen, table.assign(**{AIMS[aim]: scores}))
