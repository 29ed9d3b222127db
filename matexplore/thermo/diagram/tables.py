"""A phase diagram's tables, in the model's unit and the user's species."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from matexplore.expansion.lattice.compositions import components
from matexplore.expansion.lattice.parent import Floats
from matexplore.thermo.diagram.boundaries import FIRST_ORDER, UNRESOLVED, Boundary, SolvedIsotherm
from matexplore.thermo.diagram.names import DISORDERED
from matexplore.thermo.diagram.points import Point
from matexplore.thermo.diagram.solver import Solver
from matexplore.thermo.free_energies.states import State, distance

BOUNDARIES = (
    "temperature",
    "x_low",
    "x_high",
    "x_low_sd",
    "x_high_sd",
    "phase_low",
    "phase_high",
    "kind",
    "x_low_eci_sd",
    "x_high_eci_sd",
    "mu",
    "latent_heat",
)
POINTS = (
    "kind",
    "phase",
    "temperature",
    "temperature_sd",
    "x",
    "x_low",
    "x_high",
    "phase_low",
    "phase_high",
    "reaction",
)
_LOOSE = 0.03  # in kT: a free energy with a larger error is little more than a guess

SolvedIsotherms = Mapping[float, SolvedIsotherm]


@dataclass(frozen=True, eq=False, repr=False)
class PhaseDiagram:
    """What `phase_diagram` found. x is the share of `species` on the sites that can hold it.

    `boundaries` has a row for each tie line, transition without one, and unresolved stretch.
    `points` has the critical, tricritical and invariant points, and the highest temperature of each
    ordered phase. `fields` has the stretch of x in which each phase is alone, and `isotherms` has
    mu, and any voltage, against x. `ground_states` has those that were followed. `mu_convention`
    says what mu means. `free_energies` has each phase's, with its entropy in k, for one mixing
    site. `corners` has each species' share of the mixing sites at the diagram's ends or corners,
    and `fitted` at those of the part that the model was fitted to, to which the tables keep.

    In a ternary's sections, `species` names two, and the tables have every species' share in place
    of x. `boundaries` also has the three-phase triangles, `fields` has a row for each stable state,
    and there are no `points`.
    """

    species: str
    boundaries: pd.DataFrame
    points: pd.DataFrame
    fields: pd.DataFrame
    isotherms: pd.DataFrame
    ground_states: pd.DataFrame
    mu_convention: str
    free_energies: pd.DataFrame
    corners: pd.DataFrame
    fitted: pd.DataFrame

    @property
    def is_ternary(self) -> bool:
        return len(self.corners) > 2

    def __repr__(self) -> str:
        return repr(self.boundaries)


class Tables:
    """The tables that binaries and ternaries share."""

    def __init__(self, solver: Solver) -> None:
        self._solver = solver
        self._section = solver.sampler.section
        self._species = components(self._section.lattice)[0]

    def free_energies(self, solved: SolvedIsotherms) -> pd.DataFrame:
        """A row for each sampled state whose free energy is well known, stable or not."""
        rows = []
        for temperature, isotherm in sorted(solved.items()):
            surface = isotherm.surface
            kt = self._solver.k * temperature
            for state in sorted(surface.states, key=lambda state: state.x.tolist()):
                if (error := surface.error(state)) > _LOOSE:
                    continue
                rows.append(
                    {
                        "temperature": temperature,
                        "phase": self._phase_name(state, isotherm),
                        **self._shares(state.x),
                        "free_energy": kt * surface.free_energy(state),
                        "free_energy_sd": kt * error,  # that of x only moves it along the curve
                        "entropy": state.grand_energy - surface.grand_potential(state),
                        "entropy_sd": np.hypot(state.grand_energy_error, error),
                    }
                )
        figures = ["free_energy", "free_energy_sd", "entropy", "entropy_sd"]
        table = pd.DataFrame(rows, columns=["temperature", "phase", *self._species, *figures])
        return table.drop_duplicates(["temperature", "phase", *self._species], ignore_index=True)

    def ground_states(self) -> pd.DataFrame:
        rows = []
        for state in self._solver.ground_states:
            if state.ordering is not None:
                name = self._solver.names.of(state.occupations.symmetry, state.x)
                composition = {"x": state.x[0]} if len(state.x) == 1 else self._shares(state.x)
                rows.append({"phase": name, **composition, "sites": len(state.ordering.labels)})
        return pd.DataFrame(rows)

    def corners(self) -> pd.DataFrame:
        return self._compositions(self._section.corners @ self._section.unit.species.T)

    def fitted(self) -> pd.DataFrame:
        return self._compositions(self._section.fitted)

    def _phase_name(self, state: State, isotherm: SolvedIsotherm) -> str:
        """The name of the nearest stable state with its symmetry, or else one of its own."""
        name = self._solver.names.of(state.symmetry, state.x)
        alike = [stable for stable in isotherm.phases if stable.symmetry == state.symmetry]
        if alike:
            return isotherm.phases[min(alike, key=lambda stable: distance(stable, state))]
        if self._solver.sampler.cells.dimensions == 1:  # its order is the cell's alone
            return DISORDERED
        return name

    def _compositions(self, shares: Floats) -> pd.DataFrame:
        return pd.DataFrame(shares.round(9) + 0.0, columns=self._species)  # -0.0 + 0.0 is 0.0

    def _shares(self, x: Floats) -> dict[str, float]:
        shares = self._section.shares(x).clip(0, 1).round(9) + 0.0
        return dict(zip(self._species, shares.tolist(), strict=True))

    def _mu(self, field: Floats | None, temperature: float) -> Floats:
        """(d,): the chemical potentials at this field, in the model's unit; NaN if unknown."""
        known = np.full(len(self._section.axes), np.nan) if field is None else field
        return known * self._solver.k * temperature / self._section.site_fractions


class BinaryTables(Tables):
    def boundaries(self, solved: SolvedIsotherms) -> pd.DataFrame:
        """A row for each boundary, with the `Boundary` itself in the column `boundary`."""
        rows = [
            self._row(boundary, temperature)
            for temperature, isotherm in sorted(solved.items())
            for boundary in isotherm.boundaries
        ]
        return pd.DataFrame(rows, columns=[*BOUNDARIES, "boundary"])

    def fields(self, solved: SolvedIsotherms) -> pd.DataFrame:
        """A row for each stretch of x between two boundaries, in which one phase is alone."""
        first = self._section.corner_x.min()
        last = self._section.corner_x.max()
        rows = []
        for temperature, isotherm in sorted(solved.items()):
            start = first
            name = next(iter(isotherm.phases.values()), UNRESOLVED)
            for boundary in isotherm.boundaries:
                rows.append((temperature, boundary.phases[0], start, boundary.x[0, 0]))
                start = boundary.x[1, 0]
                name = boundary.phases[1]
            rows.append((temperature, name, start, last))
        return pd.DataFrame(rows, columns=["temperature", "phase", "x_low", "x_high"])

    def isotherms(self, solved: SolvedIsotherms) -> pd.DataFrame:
        rows = [
            (temperature, x, self._mu(np.array([field]), temperature)[0])
            for temperature, isotherm in sorted(solved.items())
            for x, field in self._curve(isotherm)
        ]
        return pd.DataFrame(rows, columns=["temperature", "x", "mu"])

    def points(self, points: list[Point]) -> pd.DataFrame:
        rows = [[getattr(point, name) for name in POINTS] for point in points]
        table = pd.DataFrame(rows, columns=list(POINTS))
        return table.sort_values(["kind", "x"], ignore_index=True)

    def _row(self, boundary: Boundary, temperature: float) -> dict[str, Any]:
        row = {
            "temperature": temperature,
            "x_low": boundary.x[0, 0],
            "x_high": boundary.x[1, 0],
            "x_low_sd": boundary.errors[0, 0],
            "x_high_sd": boundary.errors[1, 0],
            "phase_low": boundary.phases[0],
            "phase_high": boundary.phases[1],
            "kind": boundary.kind,
            "mu": self._mu(boundary.field, temperature)[0],
            "boundary": boundary,
        }
        if boundary.kind == FIRST_ORDER:
            low, high = boundary.states
            entropy = (high.grand_energy - low.grand_energy) / self._section.site_fractions[0]
            row["latent_heat"] = entropy * self._solver.k * temperature
        return row

    def _curve(self, isotherm: SolvedIsotherm) -> list[tuple[float, float]]:
        """The isotherm as pairs of x and the field, which both rise. A tie line is a plateau."""
        ties = [boundary for boundary in isotherm.boundaries if boundary.kind == FIRST_ORDER]
        plateaus = [
            (tie.x[0, 0], tie.x[1, 0], tie.field[0]) for tie in ties if tie.field is not None
        ]
        points = []
        for low, high, field in plateaus:
            points += [(field, low), (field, high)]
        for state in isotherm.phases:
            x = state.x[0]
            field = state.field[0]
            is_stable = all(
                x <= low if field < tie_field else x >= high for low, high, tie_field in plateaus
            )
            if is_stable:
                points.append((field, x))
        fields, compositions = np.reshape(sorted(points), (-1, 2)).T
        rising = np.maximum.accumulate(compositions)  # x falls only by the runs' noise
        return list(zip(rising.tolist(), fields.tolist(), strict=True))


class TernaryTables(Tables):
    def boundaries(self, solved: SolvedIsotherms) -> pd.DataFrame:
        rows = [
            self._row(boundary, temperature)
            for temperature, isotherm in sorted(solved.items())
            for boundary in isotherm.boundaries
        ]
        shares = [f"{name}_{corner}" for corner in (1, 2, 3) for name in self._species]
        columns = ["temperature", "kind", "phase_1", "phase_2", "phase_3", *shares]
        columns += [f"{share}_sd" for share in shares]
        return pd.DataFrame(rows, columns=[*columns, *self._potential_names])

    def fields(self, solved: SolvedIsotherms) -> pd.DataFrame:
        return self.isotherms(solved).drop(columns=self._potential_names)

    def isotherms(self, solved: SolvedIsotherms) -> pd.DataFrame:
        rows = [
            [
                temperature,
                name,
                *self._shares(state.x).values(),
                *self._mu(state.field, temperature),
            ]
            for temperature, isotherm in sorted(solved.items())
            for state, name in isotherm.phases.items()
        ]
        columns = ["temperature", "phase", *self._species, *self._potential_names]
        return pd.DataFrame(rows, columns=columns).sort_values(columns, ignore_index=True)

    @property
    def _potential_names(self) -> list[str]:
        return [f"mu_{name}" for name in self._section.names]

    def _row(self, boundary: Boundary, temperature: float) -> dict[str, Any]:
        row: dict[str, Any] = {"temperature": temperature, "kind": boundary.kind}
        row |= zip(self._potential_names, self._mu(boundary.field, temperature), strict=True)
        for corner, phase in enumerate(boundary.phases):
            row[f"phase_{corner + 1}"] = phase
            errors = np.linalg.norm(boundary.errors[corner] * self._section.directions.T, axis=1)
            shares = self._shares(boundary.x[corner])
            for (name, share), error in zip(shares.items(), errors, strict=True):
                row[f"{name}_{corner + 1}"] = share
                row[f"{name}_{corner + 1}_sd"] = error
        return row
