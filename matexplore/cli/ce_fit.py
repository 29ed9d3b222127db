"""The `ce` commands that list orderings, fit an expansion and predict with it."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import matexplore.expansion
from matexplore.cli import ce_options, options
from matexplore.cli.numeric import count_option, number_option
from matexplore.cli.printing import emit, print_rows, print_table, to_the_mev
from matexplore.display import text
from matexplore.errors import InputError
from matexplore.expansion.inversion.options import METHODS, RULES, check_rule
from matexplore.outputs import Kind, check_output, check_outputs
from matexplore.progress import track
from matexplore.tables.read import read_tables

if TYPE_CHECKING:
    import pandas as pd

    from matexplore.expansion import ClusterExpansion, Ordering

log = logging.getLogger(__name__)

_MOST_SHOWN = 120  # ECIs, up to which all are printed
_SHOWN_OF_MANY = 30  # ECIs, which are printed of a larger model
_FITTED = Kind("a fit's table")
_PREDICTIONS = Kind("a table of predictions")
_CORRELATIONS = Kind("a table of correlations")


def enumerate_structures(
    lattice: ce_options.Lattice,
    output: Annotated[Path, Option("--output", "-o", help="The .extxyz file to write.")],
    max_cells: Annotated[
        int | None, count_option(help="The largest size, in primitive cells.")
    ] = None,
    supercell: ce_options.OptionalSupercell = None,
    charged: Annotated[bool, Option("--charged", help="Of ions, list charged cells too.")] = False,
    a: ce_options.EdgeA = None,
    c: ce_options.EdgeC = None,
    species: ce_options.Species = None,
    min_cells: Annotated[int, count_option(help="The smallest size, in primitive cells.")] = 1,
    concentration: ce_options.Concentrations = None,
    device: options.Device = None,
    force: options.Force = False,
) -> None:
    """Write every distinct ordering up to a size, or of one supercell."""
    from matexplore.expansion.picked_structures import ORDERINGS, write_orderings

    limits = ce_options.limits(concentration)
    parent = ce_options.parent(lattice, a=a, c=c, species=species)
    check_output(output, ORDERINGS, [lattice], force)
    orderings = matexplore.expansion.enumerate_orderings(
        parent,
        max_cells,
        min_cells=min_cells,
        supercell=None if supercell is None else ce_options.repeats(supercell),
        concentrations=limits,
        neutral=not charged,
        device=device,
    )
    sizes = Counter[int]()

    def named() -> Iterator[tuple[str, Ordering]]:
        for ordering in track(orderings, "Enumerating"):
            sizes[ordering.supercell.size] += 1
            yield ordering.name(), ordering
        if not sizes:
            raise InputError("no ordering meets the limits; widen them, or raise --max-cells")

    total = write_orderings(named(), output, force)
    log.info("%s", parent)
    print_rows([("cells", "structures"), *sizes.items(), ("all", total)])


def fit(
    structures: options.Structures,
    name: Annotated[str, Option("--property", help="The key in the files, or column of --labels.")],
    output: Annotated[Path | None, Option("--output", "-o", help="The .json to write.")] = None,
    lattice: ce_options.OwnLattice = None,
    a: ce_options.EdgeA = None,
    c: ce_options.EdgeC = None,
    species: ce_options.Species = None,
    cutoffs: ce_options.Cutoffs = None,
    smallest: ce_options.Smallest = None,
    labels: Annotated[Path | None, Option(help="A table of values by id.")] = None,
    sheet: options.Sheet = None,
    per_cell: Annotated[bool, Option("--per-cell", help="The values are cell totals.")] = False,
    mixing: Annotated[bool, Option("--mixing", help="Subtract the end members.")] = False,
    references: Annotated[
        list[str] | None,
        Option("--reference", help="An id or formula to subtract instead (repeatable)."),
    ] = None,
    max_strain: ce_options.MaxStrain = None,
    max_displacement: ce_options.MaxDisplacement = None,
    ewald: ce_options.Ewald = False,
    weights: Annotated[
        str | None, Option(help="The key or column that holds each structure's weight.")
    ] = None,
    hull_weight: Annotated[
        float | None,
        number_option(help="Weights fall by a factor of e for each such height above the hull."),
    ] = None,
    keep_ground_states: Annotated[
        bool,
        Option("--keep-ground-states", help="Keep the computed ones, and no others, on the hull."),
    ] = False,
    prior: ce_options.Prior = None,
    table: Annotated[
        Path | None, Option(help="Write each structure's value, relaxation and held-out value.")
    ] = None,
    method: Annotated[str, Option(help=f"One of {', '.join(METHODS)}.")] = "bayes",
    select: Annotated[
        str | None, Option(help=f"Picks the number of terms: {', '.join(RULES)}.")
    ] = None,
    noise: Annotated[
        float | None, number_option(help="The values' known standard deviation.")
    ] = None,
    folds: Annotated[int, count_option(help="Of the nested cross-validation; 0 for none.")] = 10,
    seed: options.Seed = 0,
    device: options.Device = None,
    force: options.Force = False,
) -> None:
    """Fit a cluster expansion, and measure its error. Without cutoffs, the data choose them."""
    from matexplore.expansion.model_file import MODEL

    check_rule(method, select, noise)
    lattice = ce_options.named_or_own(lattice, structures)
    check_outputs([(output, MODEL), (table, _FITTED)], [*structures, labels, lattice, prior], force)
    (values,) = read_tables([labels], [sheet] if sheet else None)
    parent = ce_options.parent(lattice, a=a, c=c, species=species)
    model = matexplore.expansion.ClusterExpansion.fit(
        structures,
        ce_options.space(parent, cutoffs=cutoffs, smallest=smallest) or parent,
        name,
        labels=values,
        per_cell=per_cell,
        mixing=mixing,
        references=references or (),
        limits=matexplore.expansion.MappingLimits(max_strain, max_displacement),
        ewald=ewald,
        weights=weights,
        hull_weight=hull_weight,
        keep_ground_states=keep_ground_states,
        prior=matexplore.expansion.ClusterExpansion.load(prior) if prior else None,
        method=method,
        select=select,
        noise=noise,
        folds=folds,
        seed=seed,
        device=device,
    )
    if output:
        model.save(output, force=force)
    if table:
        fitted = model.fitted_to().table.assign(unit=model.unit)
        emit(fitted.reset_index(), table, _FITTED, force)
    _print_expansion(model)


def predict(
    model: ce_options.Model,
    structures: options.Structures,
    output: options.Output = None,
    device: options.Device = None,
    force: options.Force = False,
) -> None:
    """Predict the fitted property, with an error bar."""
    check_outputs([(output, _PREDICTIONS)], [*structures, model], force)
    expansion = matexplore.expansion.ClusterExpansion.load(model)
    predictions = expansion.predict(structures, device=device)
    emit(predictions.reset_index(), output, _PREDICTIONS, force)


def correlations(
    structures: options.Structures,
    cutoffs: ce_options.Cutoffs = None,
    smallest: ce_options.Smallest = None,
    output: options.Output = None,
    lattice: ce_options.OwnLattice = None,
    a: ce_options.EdgeA = None,
    c: ce_options.EdgeC = None,
    species: ce_options.Species = None,
    device: options.Device = None,
    force: options.Force = False,
) -> None:
    """Write correlations as a table of features, which `init --pool` takes."""
    lattice = ce_options.named_or_own(lattice, structures)
    check_outputs([(output, _CORRELATIONS)], [*structures, lattice], force)
    parent = ce_options.parent(lattice, a=a, c=c, species=species)
    space = ce_options.space(parent, cutoffs=cutoffs, smallest=smallest)
    if not space:
        raise InputError("choose the clusters with --cutoffs or --smallest")
    pool = matexplore.Pool.from_correlations(space, structures, device=device)
    emit(pool.to_frame().reset_index(), output, _CORRELATIONS, force)


def _print_expansion(model: ClusterExpansion) -> None:
    """Print the ECIs, and then how the model was fitted and how good it is."""
    table = model.to_frame()
    clusters = f"{len(table)} of {len(model.space)}"
    if len(table) > _MOST_SHOWN:
        significance = table["eci"].abs() / table["sd"]
        table = table.loc[significance.nlargest(_SHOWN_OF_MANY).index].sort_index()
        clusters += f"; the {_SHOWN_OF_MANY} with the largest |ECI|/sd are shown"
    is_binary = max(map(len, model.space.lattice.species)) == 2
    print_table([_eci_record(cluster, row, is_binary) for cluster, row in table.iterrows()])
    rows = _fit_rows(model, clusters) + _relaxation_rows(model) + _error_rows(model)
    print()
    print_rows(rows)


def _eci_record(cluster: object, row: pd.Series, is_binary: bool) -> dict[str, object]:
    is_ewald = row["order"] < 0
    return {
        "cluster": "Ewald" if is_ewald else cluster,
        "order": None if is_ewald else row["order"],
        "multiplicity": row["multiplicity"],
        "functions": None if is_binary else ",".join(map(str, row["functions"])),
        "eci": to_the_mev(row["eci"]),
        "sd": row["sd"],
        "probability": row.get("probability"),
        "edges/Å": " ".join(f"{edge:.2f}" for edge in row["edges"]),
        "note": _remark(row["determined"], row["aliases"]),
    }


def _fit_rows(model: ClusterExpansion, clusters: str) -> list[tuple[str, object]]:
    training = model.training
    fitted = f"{training.property}, less the references" if training.mixing else training.property
    rows: list[tuple[str, object]] = [
        ("symmetry operations", len(model.space.lattice.rotations)),
        ("property", fitted),
    ]
    if references := model.fitted_to().references:
        formulas = [ordering.formula() or "empty" for ordering in references.orderings]
        rows.append(("references", ", ".join(formulas)))
    rows += [
        ("unit", model.unit),
        ("structures", training.structures),
        ("method", training.method),
        ("clusters", clusters),
        ("undetermined ECIs", len(model.result.undetermined) or "none"),
        ("noise estimate", model.result.noise),
    ]
    if doubtful := model.result.doubtful:
        cure = "other clusters fit about as well as {}; add structures, or use fewer clusters"
        rows.append(("unresolved", cure.format(", ".join(map(str, doubtful)))))
    if training.chosen_cutoffs:
        rows.append(("chosen cutoffs/Å", ",".join(f"{x:g}" for x in training.chosen_cutoffs)))
    return rows


def _relaxation_rows(model: ClusterExpansion) -> list[tuple[str, object]]:
    """Return the largest displacement and strain, each with the structure that has it."""
    rows: list[tuple[str, object]] = []
    for column, title in [("displacement", "largest displacement/Å"), ("strain", "largest strain")]:
        values = model.fitted_to().table[column].dropna().round(4)
        if len(values):
            structure = f" ({text(values.idxmax())})" if values.max() else ""
            rows.append((title, f"{values.max():g}{structure}"))
    return rows


def _error_rows(model: ClusterExpansion) -> list[tuple[str, object]]:
    training = model.training
    rows: list[tuple[str, object]] = []
    if training.rmse is not None:
        rows.append((f"nested {training.folds}-fold RMSE", training.rmse))
        rows.append(("held out, inside 90% intervals", f"{training.coverage:.0%}"))
    if training.widening > 1:
        rows.append(("so error bars are widened by", f"{training.widening - 1:.0%}"))
    return rows


def _remark(determined: bool, aliases: tuple[int, ...]) -> str | None:
    if aliases:
        return f"undetermined: fits as well as {', '.join(map(str, aliases))}"
    return None if determined else "undetermined"
