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
_ROOMY = 0.05  # the least share of random points that makes it quicker to draw more than to walk
_SURVIVORS = 0.25  # at each level
_WALK = 12  # steps at each level, and before each use of a thin space's points
_LAST_WALK = 100  # steps, after which copies have lost track of each other
_MOST_LEVELS = 150  # which reach a share of 1e-90
_PATIENCE = 4  # levels without progress, after which no point is taken to keep the rules
_REACH = 0.003, 0.3  # the shortest and longest steps from a given point, in coordinates
_ALONG_THE_SPACE = 0.25  # of those steps


class Sampler:
    """`places` has each setting's coordinates, and `excess` gives each rule's at some points.

    Making one refuses a space in which it finds no point.
    """

    def __init__(
        self,
        places: Sequence[tuple[Setting, slice]],
        excess: Callable[[Array], list[Array]],
        rules: Sequence[Rule],
    ) -> None:
        self._width = places[-1][1].stop
        self._mixtures = [(one, place) for one, place in places if isinstance(one, Mixture)]
        self._rule_excess = excess
        self._owners = np.zeros(self._width, dtype=int)  # each coordinate's setting
        self._is_word = np.zeros(self._width, dtype=bool)
        self._is_share = np.zeros(self._width, dtype=bool)
        for number, (setting, place) in enumerate(places):
            self._owners[place] = number
            self._is_word[place] = isinstance(setting, Choice) and not setting.is_numeric
            self._is_share[place] = isinstance(setting, Mixture)

        rng = np.random.default_rng(0)
        points = self.unruled(_POPULATION, rng)
        # Each rule's excess counts in units of its usual size, so that none drowns the others.
        self._units = [float(own[own > 0].mean()) if own.any() else 1.0 for own in excess(points)]
        self._room = float(self.holds(points).mean())
        if self._room >= _ROOMY:
            self._population = self.evenly(_POPULATION, rng)
        else:
            self._population = self._narrowed_down(points, rules, rng)

    def holds(self, points: Array) -> NDArray[np.bool_]:
        return self._excess(points) == 0

    def unruled(self, count: int, rng: np.random.Generator) -> Array:
        """(count, coordinates): evenly, whatever the rules say."""
        points = rng.random((count, self._width))
        for mixture, place in self._mixtures:
            points[:, place] = mixture.draw(count, rng)
        return points

    def evenly(self, count: int, rng: np.random.Generator) -> Array:
        """(count, coordinates)"""
        if self._room < _ROOMY:
            starts = np.resize(rng.permutation(self._population), (max(count, 256), self._width))
            return self._walked(starts, level=0.0, steps=_WALK, rng=rng)[:count]
        found = np.empty((0, self._width))
        while len(found) < count:
            drawn = self.unruled(int((count - len(found)) / self._room) + 1, rng)
            found = np.vstack([found, drawn[self.holds(drawn)]])
        return found[:count]

    def near(self, centres: Array, count: int, rng: np.random.Generator) -> Array:
        """At most `count` points, at all distances from the centres, in some or all settings."""
        starts = centres[rng.integers(len(centres), size=count)]
        shortest, longest = _REACH
        reach = shortest * (longest / shortest) ** rng.random((count, 1))
        settings = self._owners[-1] + 1
        lots = rng.random((count, settings))
        chances = settings ** -rng.random((count, 1))  # from one setting to all
        is_moved = ((lots < chances) | (lots == lots.min(1)[:, None]))[:, self._owners]
        steps = reach * rng.standard_normal(starts.shape) * is_moved
        along = int(_ALONG_THE_SPACE * count)
        steps[:along] = 2 * reach[:along] * self._differences(self._population, along, rng)
        points = (starts + steps).clip(0, 1)
        if self._is_word.any():
            words = np.where(
                is_moved & (reach > np.median(reach)), rng.random(starts.shape), starts
            )
            points[:, self._is_word] = words[:, self._is_word]
        for mixture, place in self._mixtures:
            points[:, place] = mixture.nearest(points[:, place])
        return np.asarray(points[self.holds(points)])

    def _excess(self, points: Array) -> Array:
        """(points,): of all rules and bounds together."""
        total = np.zeros(len(points))
        for excess, unit in zip(self._rule_excess(points), self._units, strict=True):
            total += np.where(excess > 0, (excess / unit).clip(1e-300, 1e300), 0)
        for mixture, place in self._mixtures:
            total += mixture.excess(points[:, place])
        return total

    def _narrowed_down(
        self, points: Array, rules: Sequence[Rule], rng: np.random.Generator
    ) -> Array:
        level, stalls = np.inf, 0
        for _ in range(_MOST_LEVELS):
            excess = self._excess(points)
            closer = excess[excess < 0.99 * level]
            stalls = 0 if len(closer) else stalls + 1
            if stalls > _PATIENCE:
                break
            if len(closer):
                level = min(np.quantile(excess, _SURVIVORS, method="lower"), closer.max())
            survivors = rng.permutation(points[excess <= level])
            points = np.resize(survivors, points.shape)
            points = self._walked(points, level, _WALK if level else _LAST_WALK, rng)
            if not level:
                return points
        excesses = zip(rules, self._rule_excess(points), strict=True)
        broken = listed(rule.text for rule, excess in excesses if excess.any())
        raise InputError(
            f"no candidate of the space keeps {broken or 'the bounds'} beside the rest; loosen "
            "the rules, or widen the ranges"
        )

    def _walked(self, points: Array, level: float, steps: int, rng: np.random.Generator) -> Array:
        """By Metropolis steps, which keep points even among those with an excess up to `level`."""
        for step in range(steps):
            moved = self._along_differences(points, rng) if step % 2 else self._jogged(points, rng)
            is_inside = ((moved >= 0) & (moved <= 1)).all(1)
            is_taken = is_inside & (self._excess(moved.clip(0, 1)) <= level)
            points = np.where(is_taken[:, None], moved, points)
        return points

    def _along_differences(self, points: Array, rng: np.random.Generator) -> Array:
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

    def _jogged(self, points: Array, rng: np.random.Generator) -> Array:
        """One setting of each point is moved, by any amount."""
        count = len(points)
        chosen = rng.integers(self._owners[-1] + 1, size=(count, 1))
        sizes = np.where(self._is_word, 1, 1e-4 ** rng.random((count, 1)))
        moved = (points + sizes * rng.standard_normal((count, 1))) % 1
        for mixture, place in self._mixtures:
            moved[:, place] = mixture.exchanged(points[:, place], rng)
        return np.where(self._owners == chosen, moved, points)

    @staticmethod
    def _differences(points: Array, count: int, rng: np.random.Generator) -> Array:
        one, other = rng.integers(len(points), size=(2, count))
        return np.asarray(points[one] - points[other])
