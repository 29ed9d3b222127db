"""Canonical and semi-grand Monte Carlo at many temperatures and chemical potentials at once."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from matexplore.devices import Device
from matexplore.errors import InputError
from matexplore.expansion.lattice.compositions import components
from matexplore.expansion.lattice.ordering import Ordering
from matexplore.expansion.lattice.parent import Floats, Integers
from matexplore.expansion.lattice.region import Concentrations
from matexplore.expansion.lattice.supercells import Repeats, given_supercell
from matexplore.expansion.model import ClusterExpansion
from matexplore.parallel import cluster, spread
from matexplore.resume import FinishedParts
from matexplore.thermo.engine import lockstep
from matexplore.thermo.engine.chains import MAX_SITES, System, gpu_for
from matexplore.thermo.engine.moves import Moves, moves_keeping
from matexplore.thermo.engine.sites import Sites
from matexplore.thermo.engine.vectors import LANES
from matexplore.thermo.sampling.batch_results import StateResult, batch_results
from matexplore.thermo.sampling.cold_start import GroundStates
from matexplore.thermo.sampling.conditions import Conditions, cold_starts, conditions_of
from matexplore.thermo.sampling.constraints import Freeze, Ratios, frozen_sites, ratio_sums
from matexplore.thermo.sampling.replica_exchange import MOST_SAMPLES, StateBatch
from matexplore.thermo.sampling.small_orderings import SHALLOW
from matexplore.thermo.sampling.transitions import transitions
from matexplore.thermo.sampling.units import MAX_STATES, boltzmann, checked_temperatures, convention

log = logging.getLogger(__name__)

_FEWEST_SWEEPS = 16
_LADDER = 16  # temperatures that exchange replicas
_BATCH_BYTES = 1 << 29
_SITE_BYTES = 200  # what a state is taken to need for each site
_SAMPLE_BYTES = 100  # and for each sample
_BEYOND_FIT = 0.01  # in composition: how far a state may lie outside before that is said


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """What `monte_carlo` found: a row of `table` for each state, and its last configuration.

    `transitions` has the temperature at which a scan loses its order, or two phases mix.
    """

    table: pd.DataFrame
    snapshots: list[Ordering]

    @property
    def transitions(self) -> pd.DataFrame:
        return transitions(self.table)

    def __repr__(self) -> str:
        return repr(self.table)


class _Grid(NamedTuple):
    """The states: every temperature at every set of chemical potentials."""

    temperatures: Floats  # (states,)
    mus: Floats  # (states, species)
    mu_rows: Integers  # (states,): the row of those in `Conditions.potentials`
    ladders: Integers  # (states,): a number that the states share which exchange replicas


def monte_carlo(
    model: ClusterExpansion,
    supercell: Repeats,
    temperatures: float | Sequence[float],
    *,
    concentrations: Mapping[str, float] | Concentrations | None = None,
    mu: Mapping[str, float | Sequence[float]] | None = None,
    ratios: Ratios | None = None,
    freeze: Freeze | None = None,
    sweeps: int = 2000,
    free_energy: bool = False,
    energy_unit: str = "eV",
    per: str | None = None,
    seed: int = 0,
    device: Device = None,
) -> Samples:
    """Sample each of `temperatures` in K, at fixed `concentrations` or at chemical potentials `mu`.

    `mu` gives one value or several for some species, and the others' are 0; a state is each
    combination. A configuration has the weight exp(-(E - sum of mu N) / kT), where E is the model's
    own value, in `energy_unit`. `per` is as in `ClusterExpansion.per_cell`. With both, the species
    in `concentrations` keep their shares, and the others vary. `ratios` such as
    `{("Ni", "Mn"): 3}` are kept too. With `freeze=("Mn", structure)`, the sites that can hold Mn
    stay as they are in that structure, which is a file or an `Ordering`.

    Each state has a chain that starts at random and one that starts in the ground state, of
    `sweeps` trials for each site. Neighbouring temperatures exchange replicas. An interrupted call
    goes on where it was.

    With `free_energy`, the table also has that and the `entropy` in k, for one mixing site. Where
    the two chains stay in different phases, a row is then that of the stable one.
    """
    frozen = frozen_sites(model.space.lattice, freeze, concentrations)
    request = locals() | {"freeze": None}  # its file may change, and what it holds is in `frozen`
    lattice = model.space.lattice
    rising_temperatures = checked_temperatures(temperatures)
    k = boltzmann(energy_unit)
    sites = Sites(lattice, given_supercell(lattice, supercell, MAX_SITES), frozen)
    _check_request(
        sites, has_composition=concentrations is not None or mu is not None, sweeps=sweeps
    )
    zero_sums = np.vstack([model.region().equal, ratio_sums(lattice, ratios or {})])
    conditions = conditions_of(sites, zero_sums, concentrations or {}, mu)
    grid = _grid(conditions.potentials, rising_temperatures)

    site_eci = model.result.eci.numpy() * model.per_cell(per) / lattice.active
    system = System.of(model.space, site_eci, sites)
    moves = moves_keeping(sites, conditions.kept)
    use_lockstep = not gpu_for(device) and _suits_lockstep(system, moves, conditions.counts, grid)
    batch_size = _batch_size(sites, sweeps, use_lockstep)
    ground_states = None if frozen else GroundStates(model, system, zero_sums)
    cold = cold_starts(ground_states, conditions, seed) if ground_states else None
    batches = [
        StateBatch(
            system=system,
            moves=moves,
            counts=conditions.counts,
            numbers=states,
            betas=1 / (k * grid.temperatures[states]),
            mus=grid.mus[states],
            ladders=grid.ladders[states],
            ground_states=None if cold is None else cold[grid.mu_rows[states]],
            sweeps=sweeps,
            seed=seed % 2**64,
            use_lockstep=use_lockstep,
            device=device,
        )
        for states in _in_whole_ladders(grid.ladders, batch_size)
    ]
    results = _results(batches, free_energy, request=[request, batch_size, use_lockstep])

    names = components(lattice)[0]
    table = _table(results, grid, names, has_mu=mu is not None).assign(energy_unit=energy_unit)
    _warn_of_doubtful_states(model, table, names)
    if ground_states:
        _warn_of_misfit(ground_states, conditions, table[table["ordered"]], k)
    if mu is not None:
        table = table.assign(mu_convention=convention(model, energy_unit))
    return Samples(table, snapshots=[sites.ordering(result.last_labels) for result in results])


def _check_request(sites: Sites, has_composition: bool, sweeps: int) -> None:
    if sites.frozen:
        frozen_cell = sites.frozen.ordering.supercell
        if frozen_cell.number(sites.cell.matrix).any():
            vectors = ",".join(map(str, frozen_cell.matrix.ravel()))
            raise InputError(
                f"the supercell must be a multiple of the frozen structure's, {vectors}"
            )
    if not has_composition:
        raise InputError("give either --concentration or --mu, or each for some of the species")
    if sweeps < _FEWEST_SWEEPS:
        raise InputError(f"give at least {_FEWEST_SWEEPS} sweeps")


def _grid(potentials: Floats, temperatures: list[float]) -> _Grid:
    count = len(potentials) * len(temperatures)
    if count > MAX_STATES:
        raise InputError(f"those are {count:,} states, and the limit is {MAX_STATES:,}")
    mu_rows, temperature_rows = np.divmod(np.arange(count), len(temperatures))
    return _Grid(
        temperatures=np.array(temperatures)[temperature_rows],
        mus=potentials[mu_rows],
        mu_rows=mu_rows,
        ladders=mu_rows * len(temperatures) + temperature_rows // _LADDER,
    )


def _suits_lockstep(system: System, moves: Moves, counts: Integers, grid: _Grid) -> bool:
    """Whether the vector kernel is the quicker for these states, and compiles here."""
    if not lockstep.is_quicker(system.sites, moves, counts, chains=2 * len(grid.temperatures)):
        return False
    labels = system.sites.shuffled(counts, np.random.default_rng(0))
    return lockstep.Lockstep(system, moves, labels[None], seeds=[0], shared=0).compiles()


def _batch_size(sites: Sites, sweeps: int, use_lockstep: bool) -> int:
    """For a cluster the fewest states that make a batch, and else as many as memory takes."""
    fewest = LANES // 2 if use_lockstep else 1
    if cluster():
        return fewest
    state_bytes = _SITE_BYTES * len(sites) + _SAMPLE_BYTES * min(sweeps, MOST_SAMPLES)
    return fewest * max(_BATCH_BYTES // (fewest * state_bytes), 1)


def _in_whole_ladders(ladders: Integers, size: int) -> list[Integers]:
    """The numbers of the states, in batches of about `size` that split no ladder."""
    ladder_starts = np.searchsorted(ladders, ladders)
    batch_numbers = ladder_starts // size
    return [np.flatnonzero(batch_numbers == number) for number in np.unique(batch_numbers)]


def _results(
    batches: list[StateBatch], with_free_energy: bool, request: object
) -> list[StateResult]:
    """Sample all batches. The same `request` goes on from where it was interrupted."""
    finished = FinishedParts("simulations", request)
    work = partial(batch_results, with_free_energy=with_free_energy, finished=finished)
    by_batch = spread(work, batches) if cluster() else map(work, batches)
    results = list(chain.from_iterable(by_batch))
    finished.forget()
    return results


def _table(results: list[StateResult], grid: _Grid, names: list[str], has_mu: bool) -> pd.DataFrame:
    """A row for each state: its conditions, and the figures that mean something in its ensemble."""
    figures = pd.DataFrame([result.row for result in results])
    conditions: dict[str, Any] = {"temperature": grid.temperatures}
    if has_mu:
        conditions |= {f"mu_{name}": mus for name, mus in zip(names, grid.mus.T, strict=True)}
        figures = figures.drop(columns="split")
    else:
        figures = figures.drop(columns=["susceptibility", "susceptibility_sd"])
    return pd.concat([pd.DataFrame(conditions), figures], axis=1)


def _warn_of_misfit(
    ground_states: GroundStates, conditions: Conditions, ordered: pd.DataFrame, k: float
) -> None:
    """Warn if the cell does not fit a ground state, since its `ordered` states then have faults."""
    if ordered.empty:
        return
    mu_columns = ordered.filter(regex="^mu_")
    mus = conditions.potentials if mu_columns.empty else np.unique(mu_columns, axis=0)
    depth = SHALLOW * k * ordered["temperature"].min()
    for mu in mus:
        if misfit := ground_states.misfit(conditions.kept, conditions.counts, mu, depth=depth):
            log.warning(
                "the ground state %s does not fit this supercell, so the ordered states may be "
                "wrong; choose repeats that hold its %d primitive cells",
                misfit.formula(),
                misfit.supercell.size,
            )
            return


def _warn_of_doubtful_states(
    model: ClusterExpansion, table: pd.DataFrame, names: list[str]
) -> None:
    """Warn of states that have not equilibrated, have split, or lie beyond the fitted range."""
    unsettled = table[~table["equilibrated"]]
    if len(unsettled):
        temperature = unsettled["temperature"].iloc[0]
        mus = unsettled.filter(regex="^mu_").iloc[0]
        at_mus = "".join(f", {name} = {mu:g}" for name, mu in mus.items() if mu != 0)
        message = "%d of %d states have not equilibrated, such as that at %g K%s; raise --sweeps"
        if "free_energy" not in table:
            message += ", or let --free-energy choose between two phases"
        log.warning(message, len(unsettled), len(table), temperature, at_mus)
    if "split" in table and table["split"].any():
        message = "up to %g K the cell has split into two phases, so its averages are a mixture's"
        log.warning(message, table["temperature"][table["split"]].max())
    excess = table[names].to_numpy() @ model.region().below.T
    beyond_fit = (excess > _BEYOND_FIT).any(1).sum()
    if beyond_fit:
        log.warning(
            "%d states lie beyond the compositions that the model was fitted to", beyond_fit
        )
