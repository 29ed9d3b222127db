"""Isotherms of one model, whose runs go into shared batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import numpy as np
from scipy.optimize import nnls
from threadpoolctl import threadpool_limits

from matexplore.devices import Device
from matexplore.expansion.lattice.parent import Floats
from matexplore.expansion.model import ClusterExpansion
from matexplore.progress import track
from matexplore.resume import FinishedParts
from matexplore.thermo.diagram.boundaries import Reading, read, with_size_errors
from matexplore.thermo.diagram.isotherm import Isotherm, Visit
from matexplore.thermo.diagram.names import Names
from matexplore.thermo.engine.batch import has_vector_kernel
from matexplore.thermo.free_energies.cells import Cells
from matexplore.thermo.free_energies.ground_states import (
    GroundState,
    coupled_axes,
    find_ground_states,
    random_occupations,
)
from matexplore.thermo.free_energies.sampler import Effort, Run, Sampler
from matexplore.thermo.free_energies.section import Section
from matexplore.thermo.free_energies.states import State
from matexplore.thermo.free_energies.symmetry import Occupations
from matexplore.thermo.sampling.small_orderings import small_orderings

FEWEST_SITES = 200

# The sites of the larger cell and the sweeps of the survey, by dimension. Ordering is often weakly
# first order, which only a large cell shows. A flat cell is wider, so that order takes longer to
# cross it. A model with many clusters can afford neither.
_CHEAP = {2: (2304, 1152), 3: (8000, 144)}
_DEAR = 2000, 72
_FEW_CLUSTERS = 60  # for each site
_STEP = 4  # from the survey to the boundaries, in both sites and sweeps
_LONGEST = 16  # times the survey's sweeps


@dataclass(frozen=True, eq=False)
class Solver:
    """`k` is Boltzmann's constant in the model's unit."""

    sampler: Sampler
    ground_states: list[GroundState]
    disordered: list[Occupations]
    names: Names
    k: float

    @classmethod
    def of(
        cls,
        model: ClusterExpansion,
        eci: Floats,
        section: Section,
        *,
        k: float,
        depth: float,
        sites: int | None,
        sweeps: int | None,
        max_cells: int | None,
        finished: FinishedParts,
        seed: int,
        device: Device,
    ) -> Self:
        listed = [] if section.unit.frozen else small_orderings(model, section.region, max_cells)
        ground_states = find_ground_states(model, eci, section, listed, depth)
        disordered = [_random_alloy(section, own.x) for own in ground_states]
        efforts = _efforts(model, section, sites, sweeps)
        units = [own.occupations.unit for own in ground_states]
        cells = Cells(model, eci, section, units, fewest_sites=efforts[0].sites)
        return cls(
            sampler=Sampler(section, cells, efforts, finished, seed=seed, device=device),
            ground_states=ground_states,
            disordered=disordered,
            names=Names(section, ground_states, listed, disordered[0].symmetry),
            k=k,
        )

    def solve(self, temperatures: Iterable[float], title: str) -> dict[float, Reading]:
        isotherms = {
            temperature: Isotherm(
                beta=1 / (self.k * temperature),
                ground_states=self.ground_states,
                disordered=self.disordered,
                efforts=self.sampler.efforts,
                dimensions=self.sampler.cells.dimensions,
            )
            for temperature in sorted(set(temperatures))
        }
        steps = len(self.sampler.efforts) * len(isotherms)
        with threadpool_limits(1):  # the matrices are small, and idle threads would spin
            for _ in track(self._settled(list(isotherms.values())), title, total=steps):
                pass
        return {temperature: self._reading(own) for temperature, own in isotherms.items()}

    def _settled(self, isotherms: list[Isotherm]) -> Iterator[None]:
        """Yields as each isotherm completes a level of effort.

        Short runs go first, so that the long ones of all isotherms come together in full batches.
        So do the anchors.
        """
        wanted = {isotherm: isotherm.wanted() for isotherm in isotherms}
        reported = 0
        while wanted:
            levels = {own: _level(*work) for own, work in wanted.items() if any(work)}
            turns = {own: (level, not wanted[own][0]) for own, level in levels.items()}
            ready = [own for own, turn in turns.items() if turn == min(turns.values())]
            self._advance({own: wanted[own] for own in ready})
            wanted = {own: own.wanted() if own in ready else wanted[own] for own in levels}
            done = len(self.sampler.efforts) * (len(isotherms) - len(levels)) + sum(levels.values())
            yield from [None] * (done - reported)
            reported = max(done, reported)

    def _advance(self, work: dict[Isotherm, tuple[list[Visit], list[State]]]) -> None:
        runs: list[Run] = []
        anchor_runs: list[Run] = []
        for isotherm, (visits, doubtful) in work.items():
            runs += [run for visit in visits for run in isotherm.runs(visit)]
            anchor_runs += map(isotherm.anchor_run, doubtful)
        states = iter(self.sampler.states(runs))
        anchors = iter(self.sampler.anchors(anchor_runs))
        for isotherm, (visits, doubtful) in work.items():
            isotherm.add(
                found={visit: list(islice(states, len(visit.starts))) for visit in visits},
                anchors={state: next(anchors) for state in doubtful},
            )

    def _reading(self, isotherm: Isotherm) -> Reading:
        dimensions = self.sampler.cells.dimensions
        reading = read(isotherm.surface, self.names, dimensions)
        survey = read(isotherm.survey or isotherm.surface, self.names, dimensions)
        return with_size_errors(reading, smaller=survey, dimensions=dimensions)


def _level(visits: Sequence[Visit], doubtful: Sequence[State]) -> int:
    return max([visit.level for visit in visits] + [state.level for state in doubtful])


def _random_alloy(section: Section, x: Floats) -> Occupations:
    corners = np.c_[section.corner_x, np.ones(len(section.corners))]
    weights = nnls(corners.T, np.append(x, 1))[0]
    return random_occupations(section, weights @ section.corners)


def _efforts(
    model: ClusterExpansion, section: Section, sites: int | None, sweeps: int | None
) -> list[Effort]:
    """Of the survey, of the boundaries, and of those boundaries that are still unclear."""
    space = model.space
    clusters = space.to_frame().query("order > 1")["multiplicity"].sum() / space.lattice.active
    is_quick = has_vector_kernel(section.moves, device=None) and not space.ewald
    dimensions = max(int(coupled_axes(model).sum()), 2)
    is_cheap = is_quick and clusters < _FEW_CLUSTERS
    usual_sites, usual_sweeps = _CHEAP[dimensions] if is_cheap else _DEAR
    sites = sites or usual_sites
    sweeps = sweeps or usual_sweeps
    longer = Effort(sites=sites, sweeps=_STEP * sweeps, watched=_STEP * sweeps)
    return [
        Effort(sites=max(sites // _STEP, FEWEST_SITES), sweeps=sweeps, watched=sweeps),
        longer,
        replace(longer, sweeps=_LONGEST * sweeps),
    ]
