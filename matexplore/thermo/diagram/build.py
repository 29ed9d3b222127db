"""From an expansion of an alloy's energy to its phase diagram."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from matexplore.devices import Device
from matexplore.errors import InputError
from matexplore.expansion import hull
from matexplore.expansion.lattice.compositions import components
from matexplore.expansion.lattice.parent import Floats
from matexplore.expansion.lattice.region import Concentrations
from matexplore.expansion.model import ClusterExpansion
from matexplore.expansion.voltage import check_fixes_voltage, check_only_ion_varies, ion_of
from matexplore.resume import FinishedParts
from matexplore.thermo.diagram.binary import binary_diagram
from matexplore.thermo.diagram.boundaries import FIRST_ORDER
from matexplore.thermo.diagram.eci_errors import eci_errors
from matexplore.thermo.diagram.fitted_range import within_fit
from matexplore.thermo.diagram.solver import FEWEST_SITES, Solver
from matexplore.thermo.diagram.tables import POINTS, BinaryTables, PhaseDiagram, TernaryTables
from matexplore.thermo.engine.chains import MAX_SITES
from matexplore.thermo.free_energies.section import Section
from matexplore.thermo.sampling.constraints import Freeze, Ratios, frozen_sites
from matexplore.thermo.sampling.small_orderings import SHALLOW
from matexplore.thermo.sampling.units import boltzmann, checked_temperatures, convention

log = logging.getLogger(__name__)

MAX_TEMPERATURES = 200
_MOST_SITES = MAX_SITES // 2  # a cell that fits a phase may be larger than was asked for
_ROUNDED = 1e-4  # of the range of the fitted values
_FEWEST_SWEEPS = 32
_MOST_SWEEPS = 10_000  # the longest runs are 16 times as long, and their series must fit in memory


def phase_diagram(
    model: ClusterExpansion,
    temperatures: float | Sequence[float],
    *,
    concentrations: Mapping[str, float] | Concentrations | None = None,
    ratios: Ratios | None = None,
    freeze: Freeze | None = None,
    sites: int | None = None,
    sweeps: int | None = None,
    max_cells: int | None = None,
    metal: tuple[str, float] | None = None,
    energy_unit: str = "eV",
    per: str | None = None,
    seed: int = 0,
    device: Device = None,
) -> PhaseDiagram:
    """The diagram of a binary at `temperatures` in K, or a ternary's section at each of them.

    It stays within the fitted compositions, and marks a tie line that leads out of them as
    `beyond_fit`. `concentrations`, `ratios` and `freeze` cut a model with more species down to a
    line or a plane, and every phase keeps to them.

    Boundaries are sampled in cells of about `sites` mixing sites, and the rest in a quarter of
    that. The shortest run has `sweeps`, and those at boundaries 4 or 16 times as many. The defaults
    are 2,000 to 8,000, and 72 to 1,152, as the model is dear or cheap. Ground states are sought
    among the fitted structures and the orderings of up to `max_cells`, by default a few thousand,
    and by annealing in cells of up to 128 sites. `metal` is as in `ground_states`, and adds
    voltages. The rest is as in `monte_carlo`. An interrupted call goes on where it was.
    """
    frozen = frozen_sites(model.space.lattice, freeze, concentrations)
    finished = FinishedParts("simulations", request=locals() | {"freeze": None})
    rising_temperatures = checked_temperatures(temperatures)
    _check_sizes(rising_temperatures, sites, sweeps)
    k = boltzmann(energy_unit)
    scale = model.per_cell(per) / model.space.lattice.active
    section = Section.of(model, concentrations or {}, ratios or {}, frozen)
    if metal:
        _check_voltage(model, section, metal)
    _warn_of_wrong_ground_states(model)
    solver = Solver.of(
        model,
        eci=model.result.eci.numpy() * scale,
        section=section,
        k=k,
        depth=SHALLOW * k * min(rising_temperatures),
        sites=sites,
        sweeps=sweeps,
        max_cells=max_cells,
        finished=finished,
        seed=seed,
        device=device,
    )

    uncut = _uncut_diagram(
        solver,
        rising_temperatures,
        eci_root=_covariance_root(model) * scale,
        mu_convention=convention(model, energy_unit),
    )
    finished.forget()

    diagram = within_fit(uncut, section)
    if not metal:
        return diagram
    to_ev = boltzmann("eV") / k
    isotherms = _with_voltages(
        diagram.isotherms, section, metal, plane=model.plane * scale, to_ev=to_ev
    )
    return replace(diagram, isotherms=isotherms)


def _uncut_diagram(
    solver: Solver, temperatures: list[float], eci_root: Floats, mu_convention: str
) -> PhaseDiagram:
    """Solve the whole section, also where it lies beyond the fitted compositions."""
    section = solver.sampler.section
    tables: BinaryTables | TernaryTables
    if len(section.axes) == 1:
        tables = BinaryTables(solver)
        solved, special_points = binary_diagram(solver, temperatures)
        boundaries = _with_eci_errors(tables.boundaries(solved), solver, eci_root)
        points = tables.points(special_points)
    else:
        tables = TernaryTables(solver)
        solved = solver.solve(temperatures, title="Sections")
        boundaries = tables.boundaries(solved)
        points = pd.DataFrame(columns=list(POINTS))

    species = " and ".join(section.names)
    asked_for = {temperature: solved[temperature] for temperature in temperatures}
    return PhaseDiagram(
        species=species,
        boundaries=boundaries,
        points=points,
        fields=tables.fields(solved),
        isotherms=tables.isotherms(asked_for),
        ground_states=tables.ground_states(),
        mu_convention=f"mu is that of {species}, and the others' are 0; {mu_convention}",
        free_energies=tables.free_energies(solved),
        corners=tables.corners(),
        fitted=tables.fitted(),
    )


def _check_sizes(temperatures: list[float], sites: int | None, sweeps: int | None) -> None:
    has_sites = sites is None or FEWEST_SITES <= sites <= _MOST_SITES
    has_sweeps = sweeps is None or _FEWEST_SWEEPS <= sweeps <= _MOST_SWEEPS
    if len(temperatures) > MAX_TEMPERATURES or not (has_sites and has_sweeps):
        raise InputError(
            f"a diagram takes up to {MAX_TEMPERATURES} temperatures, {FEWEST_SITES} to "
            f"{_MOST_SITES:,} sites and {_FEWEST_SWEEPS} to {_MOST_SWEEPS:,} sweeps"
        )


def _warn_of_wrong_ground_states(model: ClusterExpansion) -> None:
    """The cold phases of a diagram are the model's ground states, which the data may contradict."""
    if model.examples is None:
        return
    known = model.examples.distinct
    correlations = model.space.correlations(known.orderings, device="cpu")
    predictions = (correlations @ model.result.eci).numpy()
    heights = hull.above_hull(known.shares, known.values[:, None])[:, 0]
    is_unstable = heights > _ROUNDED * np.ptp(known.values)
    is_wrong = is_unstable & hull.is_on_hull(known.shares, predictions)
    if is_wrong.any():
        formulas = {ordering.formula() for ordering in compress(known.orderings, is_wrong)}
        log.warning(
            "the model has ground states that its own data put above the hull (%s), so the ordered "
            "phases may be wrong; see `ce ground-states`, and fit with --keep-ground-states",
            ", ".join(sorted(formulas)),
        )


def _check_voltage(model: ClusterExpansion, section: Section, metal: tuple[str, float]) -> None:
    is_ion = ion_of(section.lattice, metal[0])[0]
    check_fixes_voltage(model, metal)
    if len(section.axes) > 1:
        raise InputError(
            "a voltage needs one line of compositions, and this model has a plane; fix a "
            "--concentration or a --ratio, or --freeze a sublattice"
        )
    if abs(section.directions[0] @ is_ion) < 1e-9:
        raise InputError("a voltage needs an ion whose share varies along the diagram")
    check_only_ion_varies(section.lattice, metal[0], change=section.directions[0])


def _covariance_root(model: ClusterExpansion) -> Floats:
    """(clusters, any): a root of the covariance of all the ECIs."""
    root = np.zeros((len(model.space), model.result.root.shape[1]))
    root[model.result.support.numpy()] = model.result.root.numpy()
    return root


def _with_eci_errors(boundaries: pd.DataFrame, solver: Solver, root: Floats) -> pd.DataFrame:
    """The table with the errors that the ECIs give its tie lines, and without its `Boundary`s."""
    ties = boundaries[boundaries["kind"] == FIRST_ORDER]
    betas = dict(zip(ties["boundary"], 1 / (solver.k * ties["temperature"]), strict=True))
    errors = np.reshape(list(eci_errors(solver.sampler, betas, root).values()), (-1, 2))
    table = boundaries.drop(columns="boundary")
    for side, side_errors in zip(("x_low", "x_high"), errors.T, strict=True):
        table[f"{side}_eci_sd"] = pd.Series(side_errors, index=ties.index)
    return table


def _with_voltages(
    isotherms: pd.DataFrame, section: Section, metal: tuple[str, float], plane: Floats, to_ev: float
) -> pd.DataFrame:
    """The isotherms with the ion's share, and voltage = (the metal's energy - mu of ion) / charge.

    plane: (species,) is what a fit of mixing energies has taken from each species' site.
    """
    name, metal_energy = metal
    is_ion, charge = ion_of(section.lattice, name)
    (direction,) = section.directions
    slopes = isotherms["mu"] * section.site_fractions[0] + plane @ direction
    ion_potentials = slopes * to_ev / (direction @ is_ion)
    species_of_label = components(section.lattice)[1]
    can_hold_ion = np.isin(species_of_label, np.flatnonzero(is_ion)).any(1)
    shares = section.shares(isotherms[["x"]].to_numpy(float)) @ is_ion / can_hold_ion.mean()
    voltages = (metal_energy - ion_potentials) / charge
    return isotherms.assign(**{name: shares.clip(0, 1), "voltage": voltages})
