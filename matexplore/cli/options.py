"""Arguments that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from matexplore.cli.numeric import count_option, number_option
from matexplore.errors import InputError
from matexplore.schema.columns import ROLES
from matexplore.search.goals import Goal, Maximize, Minimize, Target, Window
from matexplore.search.method_options import METHODS, PARTS, SAMPLERS
from matexplore.search.models.scales import SCALES
from matexplore.tables.grammar import finite, number_list

# By a goal's word, and how many numbers follow it.
_KINDS: dict[tuple[str, int], Callable[..., Goal]] = {
    ("maximize", 0): Maximize,
    ("minimize", 0): Minimize,
    ("target", 1): Target,
    ("window", 2): Window,
}

File = Annotated[Path, Argument(metavar="FILE", help="The campaign file.")]
Structures = Annotated[
    list[Path], Argument(help="Structure files, or folders or archives of them.")
]
Output = Annotated[
    Path | None, Option("--output", "-o", help="A .csv, .tsv or .xlsx file; else standard output.")
]
Force = Annotated[bool, Option("--force", help="Let an output replace any file of its name.")]
Sheet = Annotated[
    str | None, Option(help="The worksheet of an .xlsx table; else the first visible one.")
]
Sheets = Annotated[
    list[str] | None,
    Option(
        "--sheet",
        help="The worksheet to read of each .xlsx table, or give one for each, in the order of "
        "their options here.",
    ),
]
SkipUnknown = Annotated[
    bool, Option("--skip-unknown", help="Pass over a table's results for ids that the pool lacks.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Device = Annotated[
    str | None, Option(help="cpu, cuda or cuda:N; by default whichever is faster for the job.")
]
Model = Annotated[
    Path | None,
    Option(help="A model from `pretrain`, or an original CGCNN .pth.tar; else the shipped one."),
]
Like = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="Until a model can steer, pick what this prediction favours, such as bulk_modulus; "
        "--like=-NAME reverses it.",
    ),
]
Dim = Annotated[int, count_option(help="How many principal components to keep.")]
Count = Annotated[int, count_option("--count", "-n", help="How many to give.")]
Seed = Annotated[int, count_option(help="Fixes every random choice.")]

PoolPaths = Annotated[
    list[Path],
    Option(
        "--pool",
        help="A folder or file of structures (repeatable), a table of candidates, or a "
        "search space as a .toml file.",
    ),
]
Property = Annotated[
    str | None, Option("--property", help="The column of results tables that holds the values.")
]
Properties = Annotated[
    list[str] | None,
    Option("--property", help="A measured property (repeatable); the goal is on the first."),
]
Limits = Annotated[
    list[str] | None,
    Option(
        "--limit", help="On another property or a pool column, as in 'density < 5' (repeatable)."
    ),
]
Scale = Annotated[
    str | None,
    Option(help=f"Of the goal's property: {', '.join(SCALES)}. With auto, the values decide."),
]
Exclude = Annotated[list[str] | None, Option(help="Elements to avoid, as in Pb,Cd.")]
Require = Annotated[list[str] | None, Option(help="Elements that a candidate must all have.")]
Where = Annotated[
    list[str] | None,
    Option(help="On a column of the pool, as in 'cost < 100' or 'Fe + Co < 0.5' (repeatable)."),
]
Ignore = Annotated[
    list[str] | None, Option(help="A column of a pool table that is no feature (repeatable).")
]
Roles = Annotated[
    list[str] | None,
    Option(
        "--role",
        metavar="COLUMN=ROLE",
        help=f"What a column of the pool's table is: {', '.join(ROLES)} (repeatable).",
    ),
]
Related = Annotated[
    list[Path] | None,
    Option(help="An earlier campaign, or a table of its results, to learn from (repeatable)."),
]
Jobs = Annotated[int | None, count_option(help="Processes to use; by default every core.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Spread the work over this Dask cluster.")
]
Parts = Annotated[
    list[str] | None,
    Option("--part", help=f"For discrete-bo, a part to swap in: {', '.join(PARTS)} (repeatable)."),
]
CheapLabels = Annotated[
    list[str] | None,
    Option(
        "--cheap-label",
        help="A key or column of the pool that estimates the property, such as a DFT gap "
        "(repeatable).",
    ),
]
CheapTable = Annotated[Path | None, Option(help="A table that holds the cheap labels.")]
Measured = Annotated[Path | None, Option(help="A table of the values known at the start.")]
Method = Annotated[str, Option(help=f"One of {', '.join(METHODS)}.")]
Sampler = Annotated[str | None, Option(help=f"For discrete-bo: {', '.join(SAMPLERS)}; else ciq.")]
TargetValue = Annotated[
    float | None, number_option("--target", help="Goal: come close to this value.")
]
WindowEnds = Annotated[
    tuple[float, float] | None,
    number_option("--window", metavar="LOW HIGH", help="Goal: fall in between."),
]
MaximizeFlag = Annotated[bool, Option("--maximize", help="Goal: the highest value.")]
MinimizeFlag = Annotated[bool, Option("--minimize", help="Goal: the lowest value.")]


Goals = Annotated[
    list[str] | None,
    Option(
        "--goal",
        metavar="NAME:KIND",
        help="One of several goals: NAME:maximize, NAME:minimize, NAME:target=2.5 or "
        "NAME:window=1.1,1.5 (repeatable).",
    ),
]
Costs = Annotated[
    list[str] | None,
    Option(
        "--cost",
        metavar="NAME=COST",
        help="Of measuring the goal's property, or a cheaper one that stands in (repeatable).",
    ),
]
Same = Annotated[
    str | None,
    Option(metavar="SETTING", help="All of a batch share its value, which the model picks."),
]


def pairs(texts: list[str] | None, example: str) -> dict[str, str]:
    """Read words of the form NAME=TEXT. The text may hold further equals signs, as SMILES do."""
    parts = [text.partition("=") for text in texts or []]
    by_name = {name.strip(): value.strip() for name, _, value in parts}
    has_repeats = len(by_name) < len(parts)
    if has_repeats or "" in by_name or "" in by_name.values():
        raise InputError(
            f"cannot read {' '.join(texts or [])!r}; give each name once, with its value, as "
            f"in {example}"
        )
    return by_name


def space_among(paths: list[Path]) -> Path | None:
    """Return the file of a search space, if that is what the paths are, and else None."""
    if not any(path.suffix.lower() == ".toml" for path in paths):
        return None
    if len(paths) > 1:
        raise InputError("a search space is one .toml file; give no other beside it")
    return paths[0]


def roles(texts: list[str] | None) -> dict[str, str]:
    """Read words of the form COLUMN=ROLE. A column's name may hold further equals signs."""
    by_column = {}
    for text in texts or []:
        name, sign, role = text.rpartition("=")
        if not sign or name.strip() in by_column:
            raise InputError(f"cannot read {text!r}; give a column one role, as in batch=category")
        by_column[name.strip()] = role.strip()
    return by_column


def costs(texts: list[str] | None) -> dict[str, float]:
    """Read words of the form NAME=COST."""
    typed = pairs(texts, example="low=0.1")
    return {name: finite(cost, f"the cost of {name}") for name, cost in typed.items()}


def _named_goals(texts: list[str]) -> dict[str, Goal]:
    """Read words such as gap:maximize or gap:window=1.1,1.5 as goals, by property."""
    goals: dict[str, Goal] = {}
    for text in texts:
        name, _, definition = text.rpartition(":")
        definition = definition.strip().lower().replace("mise", "mize")
        kind, _, values = definition.partition("=")
        what = f"a value in the goal of {name!r}"
        if kind == "target":
            numbers = [finite(values, what)]
        else:
            numbers = number_list(values, what) if values else []
        make_goal = _KINDS.get((kind, len(numbers)))
        if make_goal is None or not name.strip() or name.strip() in goals:
            raise InputError(
                "give each property one --goal, as in gap:maximize, gap:minimize, gap:target=2.5 "
                "or gap:window=1.1,1.5, with a point for decimals"
            )
        goals[name.strip()] = make_goal(*numbers)
    return goals


def goal(
    *,
    target: float | None,
    window: tuple[float, float] | None,
    maximize: bool,
    minimize: bool,
    named: list[str] | None,
) -> Goal | dict[str, Goal]:
    """Return the goal that exactly one of these options gives; for `named`, one by property."""
    is_given = [target is not None, window is not None, maximize, minimize, bool(named)]
    if is_given.count(True) != 1:
        raise InputError(
            "give one goal: --target X, --window LOW HIGH, --maximize or --minimize; or else "
            "--goal for each property"
        )
    if named:
        return _named_goals(named)
    if target is not None:
        return Target(target)
    if window is not None:
        return Window(*window)
    return Maximize() if maximize else Minimize()


def first_goal(goal: Goal | dict[str, Goal]) -> Goal:
    return next(iter(goal.values())) if isinstance(goal, dict) else goal


def goal_properties(goal: Goal | dict[str, Goal]) -> list[str]:
    """Return the properties that --goal has named, which are none for any other goal option."""
    return list(goal) if isinstance(goal, dict) else []
