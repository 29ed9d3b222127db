"""What an oracle is asked, in a form that can travel to a worker."""

from __future__ import annotations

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
        held = candidate.structure, candidate.settings, candidate.wanted
        return cls(candidate.id, candidate.property, *held)


class Relaxed(NamedTuple):
    """A cell's total energy in eV, and its relaxed structure if that is known."""

    energy: float
    structure: Structure | None
