"""One phase's grand potential against the chemical potential, at one temperature.

It is fixed at one point by integration from an exact limit. An ordered phase starts with every
site pinned to its ground state, and the pin is let go. The disordered one does so at infinite
temperature, and is then cooled. From there the composition is integrated in both directions, for
as long as the phase lasts.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicHermiteSpline

from matexplore.devices import Device
from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.chains import Chains
from matexplore.thermo.order import CRITICAL_EXPONENTS
from matexplore.thermo.phases import Binary, Phase
from matexplore.thermo.sites import Labels
from matexplore.thermo.statistics import inefficiency, mean_and_sd

_NODES, _SNAPSHOTS, _MOST_POINTS = 8, 8, 400
_ENOUGH = 20  # independent samples
_STRIDE, _JUMP = 0.02, 0.06  # in composition: a usual step, and one to another phase


class Point(NamedTuple):
    """The averages at one chemical potential. `slope` is dx/dmu, and `holds` says that the phase
    has lasted.
    """

    mu: float
    x: float
    x_sd: float
    slope: float
    energy: float
    energy_sd: float
    holds: bool
    snapshots: Labels
    snapshot_x: Floats
    grand_sd: float  # of energy - mu x


@dataclass(frozen=True, eq=False)
class Branch:
    """`points` rise in mu. omega, omega_sd: (points,)"""

    phase: Phase
    points: list[Point]
    omega: Floats
    omega_sd: Floats

    @cached_property
    def mus(self) -> Floats:
        return np.array([point.mu for point in self.points])

    def at(self, name: str, mu: float) -> float:
        """A field of `Point`, interpolated."""
        return float(np.interp(mu, self.mus, [getattr(point, name) for point in self.points]))

    def potential(self, mus: Floats) -> Floats:
        """Beyond the ends, along their tangents."""
        x, inside = np.array([p.x for p in self.points]), mus.clip(self.mus[0], self.mus[-1])
        within = CubicHermiteSpline(self.mus, self.omega, -x)(inside) if len(x) > 1 else self.omega
        return np.asarray(within - (mus - inside) * np.interp(inside, self.mus, x))


class Sampler:
    """One chain in a phase's cell, which begins in its ground state."""

    def __init__(
        self,
        binary: Binary,
        phase: Phase,
        sweeps: int,
        rng: np.random.Generator,
        device: Device,
        labels: Labels | None = None,
    ) -> None:
        self.binary, self.phase, self.sweeps = binary, phase, sweeps
        start = phase.pattern if labels is None else labels
        self.chains = Chains(
            phase.system,
            binary.line.moves,
            start[None],
            rng.integers(1 << 63, size=1),
            pattern=phase.pattern,
            region=binary.line.walls,
            device=device,
        )
        self.size = len(phase.pattern) * binary.line.room

    def series(self, sweeps: int, beta: float, mu: float, pin: float = 0) -> Floats:
        """(3, sweeps): the energy, the share of sites off the pattern, and x."""
        line = self.binary.line
        found = self.chains.run(sweeps, beta, line.potentials(mu), pin)[0]
        return found.T[[0, 1, 2 + line.axis]] / self.size

    def point(self, beta: float, mu: float, effort: int = 1) -> Point:
        """A state that changes slowly is given four times as long."""
        self.series(self.sweeps // 3, beta, mu)
        found, independent = self.averages(beta, mu, self.sweeps * effort)
        is_slow = found.holds and independent < _ENOUGH * effort
        return self.averages(beta, mu, 4 * self.sweeps * effort)[0] if is_slow else found

    def averages(self, beta: float, mu: float, sweeps: int) -> tuple[Point, float]:
        """Also how many independent samples they rest on."""
        parts, snapshots = [], []
        for _ in range(_SNAPSHOTS):
            parts.append(self.series(max(sweeps // _SNAPSHOTS, 1), beta, mu))
            snapshots.append(self.chains.labels[0])
        energy, _, x = np.hstack(parts)
        # A phase fluctuates within a part of the run, and a jump shows between the parts.
        within = np.median([part[2].std() for part in parts])
        is_steady = abs(parts[-1][2].mean() - parts[0][2].mean()) < 2 * _JUMP + 5 * within
        holds = bool(is_steady and self._is_own(np.array(snapshots)))
        found = Point(
            mu,
            *mean_and_sd(x),
            x.var() * beta * self.size,
            *mean_and_sd(energy),
            holds,
            np.array(snapshots[1::2]),
            np.array([part[2, -1] for part in parts[1::2]]),
            grand_sd=mean_and_sd(energy - mu * x)[1],
        )
        return found, len(x) / max(inefficiency(x), inefficiency(energy))

    def _is_own(self, snapshots: Labels) -> bool:
        """At a critical point, the order in a cell has the size that Ising's exponents give."""
        (own, other), count = self.phase.order_in(snapshots), snapshots.shape[1]
        is_solid = self.binary.dimensions > 2
        exponent = (CRITICAL_EXPONENTS[3 if is_solid else 2] - 1) / 2  # of an amplitude
        critical = (1.1 if is_solid else 1) * count**exponent
        return bool(other < critical < own)

    def anchor(self, beta: float, mu: float, is_cooled: bool) -> tuple[float, float]:
        """The grand potential and its error. The chain must still be in its ground state."""
        energy, _, x = self.series(1, 0, 0, 1e3)[:, 0]
        nodes, weights = np.polynomial.legendre.leggauss(_NODES)
        nodes, weights, skip = (nodes + 1) / 2, weights / 2, self.sweeps // 4
        terms = [(0.0 if is_cooled else energy - mu * x, 0.0)]
        for u, weight in zip(nodes, weights, strict=True):
            astray = self.series(2 * self.sweeps + skip, beta * (not is_cooled), mu, -np.log(u))[1]
            terms.append(mean_and_sd(-astray[skip:] * weight / (u * beta)))
        for u, weight in zip(nodes, weights, strict=True) if is_cooled else ():
            energy, _, x = self.series(2 * self.sweeps + skip, beta * u, mu)[:, skip:]
            terms.append(mean_and_sd((energy - mu * x) * weight))
        values, errors = np.transpose(terms)
        return float(values.sum()), float(np.linalg.norm(errors))

    def branch(
        self, beta: float, start: Point, omega: float, sd: float, ends: tuple[float, float]
    ) -> Branch:
        """From `start`, where the chain is, to the chemical potentials `ends` at the most."""
        saved, sides = self.chains.saved(), []
        for end in ends:
            self.chains.restore(saved)
            sides.append(self._walk(beta, (start, omega, sd), end))
        points, omegas, errors = zip(*sides[0][:0:-1], *sides[1], strict=True)
        return Branch(self.phase, list(points), np.array(omegas), np.array(errors))

    def _walk(
        self, beta: float, start: tuple[Point, float, float], end: float
    ) -> list[tuple[Point, float, float]]:
        found, step, wall, sign = [start], 0.25 / beta, np.inf, np.sign(end - start[0].mu)
        saved = self.chains.saved()
        while len(found) < _MOST_POINTS:
            last, omega, sd = found[-1]
            slope = max(last.slope, 1e-7 * beta)
            is_beaten = omega > self.binary.hull.coldest(last.mu) + 3 * sd + 0.01 / beta
            if (
                is_beaten
                or sign * (end - last.mu) <= 0
                or wall < min(0.04 / beta, 0.4 * _STRIDE / slope)
            ):
                break
            step = min(2 * step, _STRIDE / slope, np.sqrt(0.005 / (beta * slope)), wall / 2)
            new = self.point(beta, last.mu + sign * step)
            is_lost = not new.holds or abs(new.x - last.x) > _JUMP + 3 * last.x_sd + np.sqrt(
                slope / (beta * self.size)
            )
            if is_lost or abs(new.x - last.x) * step > 0.03 / beta:
                # The random numbers go on, or the same accident could happen again.
                self.chains.restore(saved | {"seeds": self.chains.saved()["seeds"]})
                wall = step if is_lost else wall
                step /= 4
                continue
            area = sign * step * (last.x + new.x) / 2 - step**2 * (new.slope - last.slope) / 12 * (
                step * beta < 1
            )
            found.append((new, omega - area, float(np.hypot(sd, step * new.x_sd))))
            saved, wall = self.chains.saved(), wall - step
        return found
