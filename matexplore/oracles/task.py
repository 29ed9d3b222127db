"""What an oracle is asked and what it answers, in forms that can travel to a worker."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

if TYPE_CHECKING:
    from pymatgen.core import Structure


@dataclass(frozen=True)
class Task:
    """It has the attributes of a `Candidate`, and no tie to a campaign."""

    id: str
    property: str
    structure: Structure | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    wanted: tuple[str, ...] = ()

    @classmethod
    def of(cls, candidate: Any) -> Self:
        return cls(
            id=candidate.id,
            property=candidate.property,
            structure=candidate.structure,
            settings=candidate.settings,
            wanted=candidate.wanted,
        )


class Relaxed(NamedTuple):
    """A cell's total energy in eV, and its relaxed structure if that is known."""

    energy: float
    structure: Structure | None


class Answer(NamedTuple):
    """The results by property, with any relaxed crystal and its total energy in eV."""

    values: dict[str, Any]
    structure: Structure | None = None
    energy: float | None = None


class BuiltInOracle(ABC):
    """What a `Calculator` and a `Program` have in common."""

    @property
    @abstractmethod
    def label(self) -> str:
        """What to call it in a message."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Text that changes when its results may no longer be comparable with earlier ones."""

    @abstractmethod
    def compute(self, candidate: Any) -> Answer:
        """All that is wanted of a `Candidate` or `Task`."""

    @abstractmethod
    def relax(self, candidate: Any) -> Relaxed:
        """The cell's total energy, and its relaxed structure."""

    def __call__(self, candidate: Any) -> dict[str, Any]:
        return self.compute(candidate).values
