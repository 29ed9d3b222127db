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
from matexplore.expansion.inversion.problem import distinct_rows
from matexplore.expansion.lattice import compositions
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats
from matexplore.expansion.model import ClusterExpansion
from matexplore.expansion.picked_structures import Selection, chunks

log = logging.getLogger(__name__)

MAX_CANDIDATES = 200_000
MAX_PICKS = 1000
_SECONDS_A_PRODUCT = 5e-11  # of two numbers in `pick_for_error`, on one CPU core
_DRAWS = 200
# A fit to few structures can pass through all of them, and then understates the noise. So that is
# taken to be at least this share of the predictions' mean variance.
_NOISE_SHARE = 0.5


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
    orderings = _listed_up_to(candidates, min(MAX_CANDIDATES, MAX_ENTRIES // len(model.space)))
    known = model.space.correlations(examples.orderings, device=device).cpu()
    X = model.space.correlations(orderings, device=device).cpu()
    if not orderings:
        raise InputError("no ordering meets the limits; widen them, or raise --max-cells")
    inside = model.region(extrapolate).holds(compositions.shares(orderings))
    if not np.all(inside):
        log.info(
            "kept to the compositions that the fitted structures span; --extrapolate goes beyond"
        )
    fresh = [row for row in unseen_rows(known, X) if inside[row]]
    if not fresh:
        raise InputError(
            "the model can tell no candidate from those it was fitted to; give larger ones, "
            "or --extrapolate"
        )
    if aim == "error":
        seconds = _SECONDS_A_PRODUCT * count * X.numel() * len(model.result.support)
        fresh_X = X[fresh].to(resolve_device(device, seconds))
        rows, scores = pick_for_error(model.result, fresh_X, count)
    else:
        rows, scores = pick_for_hull(
            model.result,
            X[fresh],
            compositions=compositions.shares([orderings[row] for row in fresh]),
            known=(examples.shares, examples.values),
            count=count,
            generator=torch.Generator().manual_seed(seed % 2**64),
        )
    picks = [fresh[row] for row in rows]
    chosen = [orderings[row] for row in picks]
    chosen_ids = [ids[row] for row in picks] if ids else None
    table = model.describe(chosen, chosen_ids, device=device)
    table[AIMS[aim]] = scores
    return Selection(chosen, table)


def _listed_up_to(candidates: Iterable[Ordering], most: int) -> list[Ordering]:
    """The candidates as a list; InputError as soon as they are known to be too many."""
    orderings = []
    for chunk in chunks(candidates):
        orderings += chunk
        if len(orderings) > most:
            raise InputError(
                f"there are over {most:,} candidates; give fewer, or lower --max-cells"
            )
    return orderings


def unseen_rows(known: Tensor, X: Tensor) -> list[int]:
    """The rows of X that repeat neither a row of `known` nor an earlier one of X.

    known: (structures, clusters) and X: (candidates, clusters) are correlations.
    """
    rows = distinct_rows(torch.cat([known, X])).tolist()
    return [row - len(known) for row in rows if row >= len(known)]


def pick_for_error(fit: Fit, X: Tensor, count: int) -> tuple[list[int], list[float]]:
    """Rows of X: (candidates, clusters) that in turn most lower the mean variance over all.

    Also returns the share of that variance that each removes. A pick's value is not needed for
    the next, since a Gaussian posterior's covariance does not depend on values.
    """
    # Z Z^T is the predictions' covariance. Computing the row z lowers its trace by
    # z^T (Z^T Z) z / (z^T z + noise).
    Z = X[:, fit.support.to(X.device)] @ fit.root.to(X.device)
    first_trace = float(Z.square().sum()) + 1e-300
    picks = []
    gains = []
    noise = max(fit.noise**2, _NOISE_SHARE * first_trace / len(Z))
    gram = Z.T @ Z
    is_free = torch.ones_like(Z[:, 0], dtype=torch.bool)
    for _ in range(min(count, len(Z))):
        variances = Z.square().sum(1) + noise
        reductions = ((Z @ gram) * Z).sum(1) / variances
        gain, pick = reductions.where(is_free, -1).topk(1)
        is_free.index_fill_(0, pick, False)
        picks.append(pick)
        gains.append(gain / first_trace)
        # The root of the update I - z z^T / variance is I - u z^T.
        z = Z[pick][0]
        variance = variances[pick]
        u = z / (variance + (variance * noise).sqrt())
        Z = Z - torch.outer(Z @ u, z)
        gram = gram - torch.outer(gram @ u, z)
        gram -= torch.outer(z, u @ gram)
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
    A candidate's value is drawn from the ECIs' posterior plus the noise. Each pick halves the
    scores of the other candidates at its composition, so that the picks spread over compositions.
    """
    exact = X @ fit.draws(_DRAWS, generator).to(X.device)
    values = (exact + fit.noise * draws.normal(exact.shape, exact, generator)).cpu().numpy()
    known_compositions, known_values = known
    all_compositions = np.vstack([compositions, known_compositions])
    all_values = np.vstack([values, known_values[:, None].repeat(_DRAWS, axis=1)])
    heights = above_hull(all_compositions, all_values)[: len(X)]
    chance = (heights == 0).mean(1)
    # Where no draw reaches the hull, the nearest misses go first. That adds less than one draw.
    miss_in_sds = heights.mean(1) / (heights.std(1) + 1e-300)
    score = chance + 0.1 / _DRAWS / (1 + miss_in_sds)
    rows: list[int] = []
    for _ in range(min(count, len(X))):
        best = int(score.argmax())
        rows.append(best)
        has_same_composition = (compositions == compositions[best]).all(1)
        score[has_same_composition] /= 2
        score[rows] = -1
    return rows, chance[rows].tolist()
