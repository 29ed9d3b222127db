"""The structures to compute next."""

import logging
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from matexplore import draws
from matexplore.devices import Device, resolve_device
from matexplore.errors import InputError
from matexplore.expansion.hull import above_hull
from matexplore.expansion.inversion import Fit
from matexplore.expansion.inversion.options import AIMS, MAX_ENTRIES
from matexplore.expansion.inversion.problem import row_groups
from matexplore.expansion.lattice import compositions
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats
from matexplore.expansion.model import ClusterExpansion
from matexplore.expansion.picked_structures import Selection, chunks

log = logging.getLogger(__name__)

MAX_CANDIDATES = 200_000
MAX_PICKS = 1000


def suggest(
    model: ClusterExpansion,
    candidates: Iterable[Ordering],
    count: int = 10,
    *,
    aim: str = "error",
    ids: Sequence[str] | None = None,
    extrapolate: bool = False,
    seed: int = 0,
    device: Device = None,
) -> Selection:
    """Pick `count` of the candidate orderings to compute next.

    With the `aim` "error" they are those that most reduce the variance of the predictions over all
    candidates; with "hull", those likeliest to be ground states. `ids` names the candidates.
    Those with the correlations of a structure that the model was fitted to are passed over; and
    unless you `extrapolate`, so are those beyond the fitted compositions.
    """
    if aim not in AIMS or not 1 <= count <= MAX_PICKS:
        raise InputError(f"the aim is {' or '.join(AIMS)}, and the count 1 to {MAX_PICKS:,}")
    examples = model.fitted_to()
    orderings = list[Ordering]()
    most = min(MAX_CANDIDATES, MAX_ENTRIES // len(model.space))
    for chunk in chunks(candidates):
        if len(orderings := orderings + chunk) > most:
            raise InputError(
                f"there are over {most:,} candidates; give fewer, or lower --max-cells"
            )
    known, X = (
        model.space.correlations(o, device=device).cpu() for o in (examples.orderings, orderings)
    )
    if not orderings:
        raise InputError("no ordering meets the limits; widen them, or raise --max-cells")
    inside = model.region(extrapolate).holds(compositions.shares(orderings))
    if not np.all(inside):
        log.info(
            "kept to the compositions that the fitted structures span; --extrapolate goes beyond"
        )
    if not (fresh := [row for row in unseen_rows(known, X) if inside[row]]):
        raise InputError(
            "the model can tell no candidate from those it was fitted to; give larger ones, "
            "or --extrapolate"
        )
    if aim == "error":
        where = resolve_device(device, 5e-11 * count * X.numel() * len(model.result.support))
        rows, scores = pick_for_error(model.result, X[fresh].to(where), count)
    else:
        rows, scores = pick_for_hull(
            model.result,
            X[fresh],
            compositions.shares([orderings[row] for row in fresh]),
            (examples.shares, examples.values),
            count,
            torch.Generator().manual_seed(seed % 2**64),
        )
    picks = [fresh[row] for row in rows]
    chosen = [orderings[row] for row in picks]
    table = model.describe(chosen, ids and [ids[row] for row in picks], device=device)
    return Selection(chosen, table.assign(**{AIMS[aim]: scores}))


_DRAWS = 200
_NOISE_SHARE = 0.5  # of the mean variance


def unseen_rows(known: Tensor, X: Tensor) -> list[int]:
    """The rows of X that repeat neither a row of `known` nor an earlier one of X.

    known: (structures, clusters) and X: (candidates, clusters) are correlations.
    """
    _, first = np.unique(row_groups(torch.cat([known, X])), return_index=True)
    return sorted((first[first >= len(known)] - len(known)).tolist())


def pick_for_error(fit: Fit, X: Tensor, count: int) -> tuple[list[int], list[float]]:
    """Rows of X: (candidates, clusters) that in turn most lower the mean variance over all.

    Also returns the share of that variance that each removes. A pick's value is not needed for
    the next, since a Gaussian posterior's covariance does not depend on values.
    """
    Z = X[:, fit.support.to(X.device)] @ fit.root.to(X.device)
    start = float(Z.square().sum()) + 1e-300
    picks = []
    gains = []
    # A fit to few structures can pass through all of them, and then understates the noise.
    noise = max(fit.noise**2, _NOISE_SHARE * start / len(Z))
    moment = Z.T @ Z
    is_free = torch.ones_like(Z[:, 0], dtype=torch.bool)
    for _ in range(min(count, len(Z))):
        spread = Z.square().sum(1) + noise
        gain, pick = (((Z @ moment) * Z).sum(1) / spread).where(is_free, -1).topk(1)
        is_free.index_fill_(0, pick, False)
        picks.append(pick)
        gains.append(gain / start)
        # The root of the update I - z z^T / spread is I - u z^T.
        z = Z[pick][0]
        total = spread[pick]
        u = z / (total + (total * noise).sqrt())
        Z = Z - torch.outer(Z @ u, z)
        moment = moment - torch.outer(moment @ u, z)
        moment -= torch.outer(z, u @ moment)
    return torch.cat(picks).tolist(), torch.cat(gains).tolist()


def pick_for_hull(
    fit: Fit,
    X: Tensor,
    compositions: Floats,
    known: tuple[Floats, Floats],
    count: int,
    generator: torch.Generator,
) -> tuple[list[int], list[float]]:
    """Rows of X: (candidates, clusters) likeliest to lie on the true hull, and those chances.

    compositions: (candidates, components); `known` holds the compositions and values computed.
    A candidate's value is drawn from the ECIs' posterior plus the noise. Rivals for one
    composition wait until each likely composition has a pick.
    """
    exact = X @ fit.draws(_DRAWS, generator).to(X.device)
    values = (exact + fit.noise * draws.normal(exact.shape, exact, generator)).cpu().numpy()
    fixed = known[1][:, None].repeat(_DRAWS, axis=1)
    heights = above_hull(np.vstack([compositions, known[0]]), np.vstack([values, fixed]))[: len(X)]
    chance = (heights == 0).mean(1)
    # Where no draw reaches the hull, the nearest misses go first.
    score = chance + 0.1 / _DRAWS / (1 + heights.mean(1) / (heights.std(1) + 1e-300))
    rows: list[int] = []
    for _ in range(min(count, len(X))):
        rows.append(int(score.argmax()))
        score[(compositions == compositions[rows[-1]]).all(1)] /= 2
        score[rows] = -1
    return rows, chance[rows].tolist()
