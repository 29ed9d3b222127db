"""The top of a miscibility gap: where Binder's cumulant of the composition has Ising's value."""

from typing import Any

import numpy as np
from scipy.special import softmax

from matexplore.devices import Device
from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.branches import Sampler
from matexplore.thermo.phases import Binary

# For a periodic cube and square (Hasenbusch 2010; Kamieniarz and Blöte 1993).
_BINDER = {3: 0.4655, 2: 0.6107}
_HALVINGS, _LONG_RUNS = 4, 5
_FIELDS = np.linspace(-3, 3, 121)  # shifts of mu, in kT over the spread of the counts


def critical_point(
    gap: tuple[dict[str, Any], float],
    binary: Binary,
    k: float,
    sweeps: int,
    rng: np.random.Generator,
    device: Device,
) -> dict[str, float] | None:
    """`gap` is a tie line and a temperature. The point lies above the first, or a little below it;
    None if the gap is still open at the second.
    """
    tie, hottest = gap
    if binary.dimensions not in _BINDER:
        return None
    fluid, goal = binary.small, _BINDER[binary.dimensions]
    slope = -tie.get("latent_heat", 0) / (tie["temperature"] * (tie["x_high"] - tie["x_low"]))
    size = len(fluid.pattern) * binary.line.room
    reach = size * (tie["x_high"] - tie["x_low"]) / 2
    known = [(tie["temperature"], tie["mu"], (tie["x_low"] + tie["x_high"]) / 2)]

    def sampled(temperature: float, length: int) -> tuple[Floats, Floats, float]:
        """The counts and the grand energies in kT, at a mu that has been tuned to the middle."""
        near, mu, middle = min(known, key=lambda row: abs(row[0] - temperature))
        beta, mu = 1 / (k * temperature), mu + slope * (temperature - near)
        pair = [Sampler(binary, fluid, sweeps, rng, device) for _ in range(2)]
        for count in sweeps, sweeps, 2 * sweeps, 2 * sweeps, length:
            for sampler, sign in zip(pair, (-1, 1), strict=True):  # one from either side
                sampler.series(sweeps // 8, beta, mu + sign * 0.5 / beta)
            runs = [sampler.series(count, beta, mu)[:, count // 10 :] for sampler in pair]
            energies, _, counts = size * np.hstack(runs)[:, :: max(count // 4000, 1)]
            grand, fields = beta * (energies - mu * counts), _FIELDS / max(counts.std(), reach)
            mean, variance, _ = _moments(counts, fields[:, None] * counts)
            best = variance.argmax() if count == length else abs(mean - middle * size).argmin()
            mu += fields[best] / beta * (1 if count == length else 0.5)
        logs = fields[best] * counts
        if (binder := float(_moments(counts, logs[None])[2][0])) > goal / 2 and abs(
            mean[best] - middle * size
        ) < reach / 2:
            known.append((temperature, mu, mean[best] / size))
        return counts, grand - logs, binder

    low, high, found = 0.85 * tie["temperature"], hottest, list[float]()
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if sampled(middle, 20 * sweeps)[2] > goal else (low, middle)
    # Each long run is reweighted to the temperature at which it would have the critical cumulant.
    for _ in range(_LONG_RUNS):
        now = float(np.mean(found[-3:])) if found else (low + high) / 2
        counts, grand, _ = sampled(now, 60 * sweeps)
        rest = grand - np.polyfit(counts, grand, 1)[0] * counts
        changes, values = np.linspace(-1.5, 1.5, 31) / max(rest.std(), 15), []
        for change in changes:
            logs = _FIELDS[::3, None] / max(counts.std(), reach) * counts - change * rest
            _, variance, binder = _moments(counts, logs)
            values.append(binder[variance.argmax()])
        found.append(now / (1 + float(np.interp(goal, np.maximum.accumulate(values), changes))))
    temperature, sd = float(np.mean(found[1:])), float(np.std(found[1:], ddof=1)) / 2
    if not 0.85 * tie["temperature"] < temperature < hottest or sd > 0.02 * temperature:
        return None
    x = min(known, key=lambda row: abs(row[0] - temperature))[2]
    return {"temperature": temperature, "temperature_sd": sd, "x": float(x)}


def _moments(x: Floats, logs: Floats) -> tuple[Floats, Floats, Floats]:
    """(any,) each: the mean, variance and cumulant of x, reweighted by logs: (any, samples)."""
    weights = softmax(logs, axis=1)
    squares = np.square(x - (mean := weights @ x)[:, None])
    variance = (weights * squares).sum(1).clip(min=1e-18)
    return mean, variance, 1 - (weights * squares**2).sum(1) / (3 * variance**2)
