"""From an expansion of a binary's energy to its phase diagram."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from matexplore.devices import Device
from matexplore.errors import InputError
from matexplore.expansion.lattice.compositions import components
from matexplore.expansion.model import ClusterExpansion
from matexplore.expansion.voltage import check_fixes_voltage, ion_of
from matexplore.parallel import spread
from matexplore.progress import track
from matexplore.resume import FinishedParts
from matexplore.thermo.chains import MAX_SITES
from matexplore.thermo.critical import critical_point
from matexplore.thermo.isotherm import FIRST_ORDER, UNRESOLVED, isotherm
from matexplore.thermo.phases import DISORDERED, Binary
from matexplore.thermo.sampling import convention
from matexplore.thermo.units import boltzmann, checked_temperatures
from matexplore.thermo.zero_kelvin import SHALLOW, Line, find_ground_states

MAX_TEMPERATURES, _LEAST = 200, 200  # the latter in sites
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
POINTS = ("kind", "phase", "temperature", "temperature_sd", "x")
_HALVINGS, _CLOSE = 5, 1.012  # of the interval in which an ordered phase vanishes; its last ratio


@dataclass(frozen=True, eq=False, repr=False)
class PhaseDiagram:
    """What `phase_diagram` found. x is the share of `species` on the sites that can hold it.

    `boundaries` has a row for each tie line, transition without one, and unresolved stretch.
    `points` has the critical points, and the highest temperature of each ordered phase. `fields`
    has the stretch of x in which each phase is alone, and `isotherms` has mu, and any voltage,
    against x. `ground_states` has those that were followed. `mu_convention` says what mu means.
    `free_energies` has each phase's, with its entropy in k, for one mixing site.
    """

    species: str
    boundaries: pd.DataFrame
    points: pd.DataFrame
    fields: pd.DataFrame
    isotherms: pd.DataFrame
    ground_states: pd.DataFrame
    mu_convention: str
    free_energies: pd.DataFrame

    def __repr__(self) -> str:
        return repr(self.boundaries)


def phase_diagram(
    model: ClusterExpansion,
    temperatures: Sequence[float],
    *,
    sites: int | None = None,
    sweeps: int | None = None,
    max_cells: int | None = None,
    metal: tuple[str, float] | None = None,
    energy_unit: str = "eV",
    per: str | None = None,
    seed: int = 0,
    device: Device = None,
) -> PhaseDiagram:
    """The diagram of a binary or pseudo-binary at `temperatures` in K, within its fitted range.

    Each phase is sampled in a cell of about `sites` mixing sites, for `sweeps` at each chemical
    potential. The defaults are 2,000 or 7,000, and 150 to 500, as the model is dear or cheap.
    Ground states are sought among the fitted structures and the orderings of up to
    `max_cells`, by default a few thousand, and by annealing in cells of up to 128 sites. `metal` is
    as in `ground_states`, and adds voltages. The rest is as in `monte_carlo`. An interrupted call
    goes on where it was.
    """
    held = FinishedParts("simulations", request=locals() | {"device": None})
    levels, k, lattice = (
        checked_temperatures(temperatures),
        boltzmann(energy_unit),
        model.space.lattice,
    )
    if (
        len(levels) > MAX_TEMPERATURES
        or not _LEAST <= (_LEAST if sites is None else sites) <= MAX_SITES // 2
        or (sweeps is not None and sweeps < 32)
    ):
        raise InputError(
            f"a diagram takes up to {MAX_TEMPERATURES} temperatures, 200 to {MAX_SITES // 2:,} "
            "sites and at least 32 sweeps"
        )
    scale, ion = model.per_cell(per) / lattice.active, metal and ion_of(lattice, metal[0])
    if metal:
        check_fixes_voltage(model, metal)
    eci = model.result.eci.numpy() * scale
    line, hull = find_ground_states(model, eci, max_cells, SHALLOW * k * min(levels))
    binary = Binary.of(model, eci, line, hull, sites)
    if ion and abs(ion[0] @ line.direction) < 1e-9:
        raise InputError("a voltage needs an ion whose share varies along the diagram")
    root = np.zeros((len(model.space), model.result.root.shape[1]))
    root[model.result.support.numpy()] = model.result.root.numpy() * scale
    sweeps = sweeps or binary.sweeps
    common: dict[str, Any] = {"binary": binary, "sweeps": sweeps, "device": device}
    cut = partial(_kept, held, seed, partial(isotherm, root=root, **common))

    def solved(wanted: Iterable[float], title: str) -> dict[float, Any]:
        own = sorted(set(wanted))
        return dict(
            zip(own, track(spread(cut, [1 / (k * t) for t in own]), title, len(own)), strict=True)
        )

    found = solved(levels, "Isotherms")
    tops = _open_gaps(found)
    close = partial(_kept, held, seed, partial(critical_point, k=k, **common))
    points = []
    for _ in range(_HALVINGS):
        wide = [(low + high) / 2 for _, low, high, _ in _summits(found) if high > _CLOSE * low]
        found |= solved(wide, "Refining")
    for (tie, _), point in zip(tops, spread(close, tops), strict=True):
        if point:
            _fit_gap(found, tie, point)
            points.append(point | {"kind": "critical point", "phase": DISORDERED})
    for name, low, high, x in _summits(found):
        points.append(
            {
                "kind": "highest",
                "phase": name,
                "temperature": (low + high) / 2,
                "temperature_sd": (high - low) / 2,
                "x": x,
            }
        )
    held.forget()

    cuts = sorted(found.items())
    rows = [row | {"temperature": t} for t, own in cuts for row in own["boundaries"]]
    curves = pd.DataFrame(
        [(t, *pair) for t in levels for pair in found[t]["curve"]],
        columns=["temperature", "x", "mu"],
    )
    if metal and ion:
        to_ev, change = boltzmann("eV") / k, ion[0] @ line.direction
        slopes = (curves["mu"] + model.plane @ line.direction * scale) * to_ev / change
        curves[metal[0]] = ion[0] @ line.origin + change * curves["x"]
        curves["voltage"] = (metal[1] - slopes) / ion[1]
    species = components(lattice)[0][line.axis]
    return PhaseDiagram(
        species,
        pd.DataFrame(rows, columns=list(BOUNDARIES)),
        pd.DataFrame(points, columns=list(POINTS)),
        pd.DataFrame(
            [(t, *own) for t, one in cuts for own in one["phases"]],
            columns=["temperature", "phase", "x_low", "x_high"],
        ),
        curves,
        pd.DataFrame(
            [(p.name, p.x, len(p.pattern)) for p in binary.phases], columns=["phase", "x", "sites"]
        ),
        f"mu is that of {species}, and the others' are 0; {convention(model, energy_unit)}",
        _free_energies(cuts, line, names=components(lattice)[0]),
    )


def _free_energies(cuts: list[tuple[float, Any]], line: Line, names: list[str]) -> pd.DataFrame:
    """With each species' share of the mixing sites, as in `monte_carlo`."""
    figures = ["free_energy", "free_energy_sd", "entropy", "entropy_sd"]
    rows = [point | {"temperature": t} for t, own in cuts for point in own["points"]]
    table = pd.DataFrame(rows, columns=["temperature", "phase", "x", *figures])
    table[names] = ((line.origin + np.outer(table["x"], line.direction)) * line.room).round(12)
    table[figures] *= line.room
    table = table.drop_duplicates(["temperature", "phase", *names], ignore_index=True)
    return table[["temperature", "phase", *names, *figures]]


def _kept(held: FinishedParts, seed: int, work: Callable[..., Any], given: Any) -> Any:
    """`work` of one item, with random numbers of its own, unless an earlier run has done it."""
    name = hashlib.sha256(json.dumps(given).encode()).hexdigest()[:16]
    if (saved := held.recall(name)) is None:
        saved = [work(given, rng=np.random.default_rng([seed % 2**64, int(name, 16)]))]
        held.keep(name, saved)
    return saved[0]


def _is_gap(row: dict[str, Any], tie: dict[str, Any]) -> bool:
    """Whether it lies between two disordered phases, and over some of the tie line."""
    is_over = row["x_low"] < tie["x_high"] and tie["x_low"] < row["x_high"]
    return bool(row["phase_low"] == row["phase_high"] == DISORDERED and is_over)


def _open_gaps(found: dict[float, Any]) -> list[tuple[dict[str, Any], float]]:
    """The highest tie line of each miscibility gap, and a temperature safely above its top."""
    levels, tops = sorted(found), list[tuple[dict[str, Any], float]]()
    for number, temperature in enumerate(levels):
        for tie in found[temperature]["boundaries"]:
            if not _is_gap(tie, tie):
                continue
            higher = [
                row
                for t in levels[number + 1 :]
                for row in found[t]["boundaries"]
                if _is_gap(row, tie)
            ]
            lower = [top for top, _ in tops if _is_gap(tie, top)]
            if lower or any(row["kind"] == FIRST_ORDER for row in higher):
                continue
            shut = [
                t
                for t in levels[number:]
                if not any(_is_gap(row, tie) for row in found[t]["boundaries"])
            ]
            if shut or tie["x_high"] - tie["x_low"] < 0.75:  # a wider one is far from closing
                tops.append((tie | {"temperature": temperature}, 1.08 * min([*shut, levels[-1]])))
    return tops


def _fit_gap(found: dict[float, Any], tie: dict[str, Any], point: dict[str, Any]) -> None:
    """Near a critical point a finite cell can show a gap above it, and miss one below."""
    for temperature, own in found.items():
        gaps = [row for row in own["boundaries"] if _is_gap(row, tie)]
        if temperature > point["temperature"]:
            own["boundaries"] = [row for row in own["boundaries"] if row not in gaps]
        elif temperature > tie["temperature"] and not gaps:
            kept = ("x_low", "x_high", "phase_low", "phase_high")
            own["boundaries"].append({name: tie[name] for name in kept} | {"kind": UNRESOLVED})


def _summits(found: dict[float, Any]) -> list[tuple[str, float, float, float]]:
    """Each ordered phase that vanishes: the temperatures either side, and its last composition."""
    summits = {}
    for low, high in pairwise(sorted(found)):
        for name, start, end in found[low]["phases"]:
            summits[name] = (name, low, high, (start + end) / 2)
    lasting = {DISORDERED, *(name for name, _, _ in found[max(found)]["phases"])}
    return [summit for name, summit in summits.items() if name not in lasting]
