"""Isotherms of one model, whose runs go into shared batches."""

import logging
from collections.abc import Iterable, Iterator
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
from matexplore.thermo.diagram.boundaries import SolvedIsotherm, boundaries_of, with_size_errors
from matexplore.thermo.diagram.isotherm import Isotherm, Work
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
from matexplore.thermo.free_energies.symmetry import Occupations
from matexplore.thermo.sampling.small_orderings import small_orderings

log = logging.getLogger(__name__)

FEWEST_SITES = 200

# The sites of the larger cell and the sweeps of the survey, by dimension. Ordering is often weakly
# first order, which only a large cell shows. A flat cell is wider, so that order takes longer to
# cross it. A model with many clusters can afford neither.
_SIZES_IF_CHEAP = {2: (2304, 1152), 3: (8000, 144)}
_SIZES_IF_COSTLY = 2000, 72
_FEW_CLUSTERS = 60  # for each site
_MANY_CLUSTERS = 1000  # the time grows in proportion, and is then minutes
_STEP = 4  # from the survey to the boundaries, in both sites and sweeps
_LONGEST = 16  # times the survey's sweeps


@dataclass(frozen=True, eq=False)
class Solver:
    """Works out isotherms of one model. `k` is Boltzmann's constant in the model's unit."""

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
        ground_states = find_ground_states(model, eci, section, listed=listed, depth=depth)
        disordered = [_random_alloy(section, state.x) for state in ground_states]
        efforts = _efforts(model, section, sites, sweeps)
        units = [state.occupations.unit for state in ground_states]
        cells = Cells(model, eci, section, units, fewest_sites=efforts[0].sites)
        return cls(
            sampler=Sampler(section, cells, efforts, finished=finished, seed=seed, device=device),
            ground_states=ground_states,
            disordered=disordered,
            names=Names(section, ground_states, listed, disordered=disordered[0].symmetry),
            k=k,
        )

    def solve(self, temperatures: Iterable[float], title: str) -> dict[float, SolvedIsotherm]:
        """The isotherm at each temperature. `title` is that of the progress bar."""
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
        return {temperature: self._solved(isotherm) for temperature, isotherm in isotherms.items()}

    def _settled(self, isotherms: list[Isotherm]) -> Iterator[None]:
        """Run the isotherms until all are done, and yield as each completes a level of effort.

        Short runs go first, so that the long ones of all isotherms come together in full batches.
        So do the anchors.
        """
        level_count = len(self.sampler.efforts)
        wanted = {isotherm: isotherm.wanted() for isotherm in isotherms}
        reported = 0
        while wanted:
            wanted = {isotherm: work for isotherm, work in wanted.items() if not work.is_empty}
            finished_isotherms = len(isotherms) - len(wanted)
            done = level_count * finished_isotherms + sum(work.level for work in wanted.values())
            first_turn = min(map(_turn, wanted.values()), default=None)
            ready = {
                isotherm: work for isotherm, work in wanted.items() if _turn(work) == first_turn
            }
            self._advance(ready)
            for isotherm in ready:
                wanted[isotherm] = isotherm.wanted()
            while reported < done:
                reported += 1
                yield

    def _advance(self, ready: dict[Isotherm, Work]) -> None:
        """Make the runs of all these isotherms together, and hand each its results."""
        runs: list[Run] = []
        anchor_runs: list[Run] = []
        for isotherm, work in ready.items():
            for visit in work.visits:
                runs += isotherm.runs(visit)
            anchor_runs += [isotherm.anchor_run(state) for state in work.to_anchor]
        states = iter(self.sampler.states(runs))
        anchors = iter(self.sampler.anchors(anchor_runs))
        for isotherm, work in ready.items():
            isotherm.add(
                reached={visit: list(islice(states, len(visit.starts))) for visit in work.visits},
                anchors={state: next(anchors) for state in work.to_anchor},
            )

    def _solved(self, isotherm: Isotherm) -> SolvedIsotherm:
        dimensions = self.sampler.cells.dimensions
        final = boundaries_of(isotherm.surface, self.names, dimensions)
        survey = boundaries_of(isotherm.survey or isotherm.surface, self.names, dimensions)
        return with_size_errors(final, smaller=survey, dimensions=dimensions)


def _turn(work: Work) -> tuple[int, bool]:
    """What work is sorted by: its level, and then whether it has only anchors."""
    return work.level, not work.visits


def _random_alloy(section: Section, x: Floats) -> Occupations:
    """The disordered phase at this composition, as a mixture of the section's corners."""
    corners = np.c_[section.corner_x, np.ones(len(section.corners))]
    weights = nnls(corners.T, np.append(x, 1))[0]
    return random_occupations(section, weights @ section.corners)


def _efforts(
    model: ClusterExpansion, section: Section, sites: int | None, sweeps: int | None
) -> list[Effort]:
    """The efforts for the survey, for the boundaries, and for those that are still unclear."""
    space = model.space
    clusters = space.to_frame().query("order > 1")["multiplicity"].sum() / space.lattice.active
    is_quick = has_vector_kernel(section.moves, device=None) and not space.ewald
    dimensions = max(int(coupled_axes(model).sum()), 2)
    is_cheap = is_quick and clusters < _FEW_CLUSTERS
    usual_sites, usual_sweeps = _SIZES_IF_CHEAP[dimensions] if is_cheap else _SIZES_IF_COSTLY
    if clusters > _MANY_CLUSTERS:
        log.info(
            "the model has %d clusters for each site, so this may take many minutes; "
            "one with shorter cutoffs is quicker",
            clusters,
        )
    sites = sites or usual_sites
    sweeps = sweeps or usual_sweeps
    longer = Effort(sites=sites, sweeps=_STEP * sweeps, watched=_STEP * sweeps)
    return [
        Effort(sites=max(sites // _STEP, FEWEST_SITES), sweeps=sweeps, watched=sweeps),
        longer,
        replace(longer, sweeps=_LONGEST * sweeps),
    ]
