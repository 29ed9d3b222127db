"""Points of a search space that keep its rules: evenly from all of it, or near given ones.

Where enough random points keep the rules, those are taken. A thin space is reached by subset
simulation (Au and Beck 2001): the points that come closest are copied, and then take random walks
that may not leave them further away. The walks go along differences between two points (ter Braak
2006), and so follow a thin space in whatever direction it lies.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from matexplore.errors import InputError
from matexplore.pool.rules import Rule
from matexplore.pool.search_space.mixture import Mixture
from matexplore.pool.search_space.settings import Choice
from matexplore.pool.search_space.space_file import Setting
from matexplore.tables.names import listed

Array = NDArray[np.float64]

_POPULATION = 1024  # points that stand for the space
_LEAST_SHARE_TO_DRAW = (
    0.05  # the least share of random points that makes it quicker to draw more than to walk
)
_SURVIVORS = 0.25  # at each level
_WALK = 12  # steps at each level, and before each use of a thin space's points
_LAST_WALK = 100  # steps, after which copies have lost track of each other
_MOST_LEVELS = 150  # which reach a share of 1e-90
_PATIENCE = 4  # levels without progress, after which no point is taken to keep the rules
_REACH = 0.003, 0.3  # the shortest and longest steps from a given point, in coordinates
_ALONG_THE_SPACE = 0.25  # of those steps
_FEWEST_WALKERS = 256  # whose differences give the directions of a walk
_PROGRESS = 0.99  # of a level: an excess below this is closer
_SHORTEST_MOVE = 1e-4  # of a single setting, in coordinates


class Sampler:
    """Draws points of a space, as coordinates. It refuses a space in which it finds none.

    `places` has each setting's coordinates, and `excess` gives each rule's excess at some points.
    """

    def __init__(
        self,
        places: Sequence[tuple[Setting, slice]],
        excess: Callable[[Array], list[Array]],
        rules: Sequence[Rule],
    ) -> None:
        self._width = max(place.stop for _, place in places)
        self._setting_count = len(places)
        self._mixtures = [
            (setting, place) for setting, place in places if isinstance(setting, Mixture)
        ]
        self._rule_excess = excess
        self._setting_of = np.zeros(self._width, dtype=int)  # each coordinate's setting
        self._is_word = np.zeros(self._width, dtype=bool)
        self._is_share = np.zeros(self._width, dtype=bool)
        for number, (setting, place) in enumerate(places):
            self._setting_of[place] = number
            self._is_word[place] = isinstance(setting, Choice) and not setting.is_numeric
            self._is_share[place] = isinstance(setting, Mixture)

        rng = np.random.default_rng(0)
        points = self.unruled(_POPULATION, rng)
        # Each rule's excess counts in units of its usual size, so that none drowns the others.
        self._units = [_usual_size(of_rule) for of_rule in excess(points)]
        self._feasible_share = float(self.holds(points).mean())
        if self._feasible_share >= _LEAST_SHARE_TO_DRAW:
            self._population = self.evenly(_POPULATION, rng)
        else:
            self._population = self._subset_simulation(points, rules, rng)

    def holds(self, points: Array) -> NDArray[np.bool_]:
        return self._excess(points) == 0

    def unruled(self, count: int, rng: np.random.Generator) -> Array:
        """(count, coordinates): points drawn evenly, whatever the rules say."""
        points = rng.random((count, self._width))
        for mixture, place in self._mixtures:
            points[:, place] = mixture.draw(count, rng)
        return points

    def evenly(self, count: int, rng: np.random.Generator) -> Array:
        """(count, coordinates): points drawn evenly from all that keep the rules."""
        if self._feasible_share < _LEAST_SHARE_TO_DRAW:
            walkers = max(count, _FEWEST_WALKERS)
            starts = np.resize(rng.permutation(self._population), (walkers, self._width))
            return self._walked(starts, level=0.0, steps=_WALK, rng=rng)[:count]
        kept = np.empty((0, self._width))
        while len(kept) < count:
            drawn = self.unruled(int((count - len(kept)) / self._feasible_share) + 1, rng)
            kept = np.vstack([kept, drawn[self.holds(drawn)]])
        return kept[:count]

    def near(self, centres: Array, count: int, rng: np.random.Generator) -> Array:
        """At most `count` points, at all distances from the centres, in some or all settings."""
        starts = centres[rng.integers(len(centres), size=count)]
        shortest, longest = _REACH
        reach = shortest * (longest / shortest) ** rng.random((count, 1))
        is_moved = self._moved_coordinates(count, rng)
        steps = reach * rng.standard_normal(starts.shape) * is_moved
        along = int(_ALONG_THE_SPACE * count)
        steps[:along] = 2 * reach[:along] * self._differences(self._population, along, rng)
        points = (starts + steps).clip(0, 1)
        if self._is_word.any():
            is_redrawn = is_moved & (reach > np.median(reach))
            words = np.where(is_redrawn, rng.random(starts.shape), starts)
            points[:, self._is_word] = words[:, self._is_word]
        for mixture, place in self._mixtures:
            points[:, place] = mixture.nearest(points[:, place])
        return np.asarray(points[self.holds(points)])

    def _moved_coordinates(self, count: int, rng: np.random.Generator) -> NDArray[np.bool_]:
        """(count, coordinates): marks a random set of settings for each point, from one to all."""
        lots = rng.random((count, self._setting_count))
        chances = self._setting_count ** -rng.random((count, 1))
        is_moved = (lots < chances) | (lots == lots.min(1)[:, None])
        return np.asarray(is_moved[:, self._setting_of])

    def _excess(self, points: Array) -> Array:
        """(points,): the excess of all rules and bounds together, which is 0 inside the space."""
        total = np.zeros(len(points))
        for excess, unit in zip(self._rule_excess(points), self._units, strict=True):
            total += np.where(excess > 0, (excess / unit).clip(1e-300, 1e300), 0)
        for mixture, place in self._mixtures:
            total += mixture.excess(points[:, place])
        return total

    def _subset_simulation(
        self, points: Array, rules: Sequence[Rule], rng: np.random.Generator
    ) -> Array:
        """As many points that keep the rules, reached through ever lower levels of excess."""
        level = np.inf
        stalls = 0
        for _ in range(_MOST_LEVELS):
            excess = self._excess(points)
            closer = excess[excess < _PROGRESS * level]
            stalls = 0 if len(closer) else stalls + 1
            if stalls > _PATIENCE:
                break
            if len(closer):
                level = min(np.quantile(excess, _SURVIVORS, method="lower"), closer.max())
            survivors = rng.permutation(points[excess <= level])
            points = np.resize(survivors, points.shape)
            if level == 0:
                return self._walked(points, level=level, steps=_LAST_WALK, rng=rng)
            points = self._walked(points, level=level, steps=_WALK, rng=rng)
        excesses = zip(rules, self._rule_excess(points), strict=True)
        broken = listed(rule.text for rule, excess in excesses if excess.any())
        raise InputError(
            f"no candidate of the space keeps {broken or 'the bounds'} beside the rest; loosen "
            "the rules, or widen the ranges"
        )

    def _walked(self, points: Array, level: float, steps: int, rng: np.random.Generator) -> Array:
        """The points after a Metropolis walk, which is even over an excess up to `level`."""
        for step in range(steps):
            propose = self._along_one_setting if step % 2 == 0 else self._along_differences
            moved = propose(points, rng)
            is_inside = ((moved >= 0) & (moved <= 1)).all(1)
            is_taken = is_inside & (self._excess(moved.clip(0, 1)) <= level)
            points = np.where(is_taken[:, None], moved, points)
        return points

    def _along_differences(self, points: Array, rng: np.random.Generator) -> Array:
        """Proposals that move each point by a fraction of the difference between two points."""
        count = len(points)
        factors = (4 * self._width) ** -rng.random((count, 1))
        steps = factors * self._differences(points, count, rng)
        steps[:, self._is_word] = 0
        for mixture, place in self._mixtures:  # whose moves mostly fail if it has few parts
            sums = (steps[:, place].cumsum(1) * mixture.steps).round()
            is_moved = rng.random((count, 1)) < 0.5
            steps[:, place] = np.diff(sums, prepend=0) / mixture.steps * is_moved
        moved = points + steps
        moved[:, self._is_share] = moved[:, self._is_share].round(12)  # so that 0 stays inside
        return moved

    def _along_one_setting(self, points: Array, rng: np.random.Generator) -> Array:
        """Proposals that move one setting of each point, by any amount."""
        count = len(points)
        chosen = rng.integers(self._setting_count, size=(count, 1))
        sizes = np.where(self._is_word, 1, _SHORTEST_MOVE ** rng.random((count, 1)))
        moved = (points + sizes * rng.standard_normal((count, 1))) % 1
        for mixture, place in self._mixtures:
            moved[:, place] = mixture.exchanged(points[:, place], rng)
        return np.where(self._setting_of == chosen, moved, points)

    @staticmethod
    def _differences(points: Array, count: int, rng: np.random.Generator) -> Array:
        one, other = rng.integers(len(points), size=(2, count))
        return np.asarray(points[one] - points[other])


def _usual_size(excess: Array) -> float:
    """A rule's mean excess among the points that break it, or 1 if none does."""
    return float(excess[excess > 0].mean()) if excess.any() else 1.0
