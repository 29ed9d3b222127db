"""Commands that start a campaign or change what it searches."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import matexplore
from matexplore.campaign.campaign import Campaign
from matexplore.campaign.settings import Settings
from matexplore.campaign.store.database import CAMPAIGN
from matexplore.cli import options
from matexplore.cli.numeric import number_option
from matexplore.display import text
from matexplore.errors import InputError
from matexplore.messages import held_back
from matexplore.outputs import check_output
from matexplore.parallel import workers
from matexplore.pool.conditions import parse_all
from matexplore.pool.filters import Filters
from matexplore.pool.read import incomplete_columns, measured_goals, property_in
from matexplore.schema.columns import OUTCOME
from matexplore.search.method_options import Strategy
from matexplore.search.models.scales import AUTO, check_scale
from matexplore.tables.names import find
from matexplore.tables.read import read_table, read_tables, table_among
from matexplore.tables.table import Table


def init(
    file: options.File,
    pool: options.PoolPaths,
    target: options.TargetValue = None,
    window: options.WindowEnds = None,
    maximize: options.MaximizeFlag = False,
    minimize: options.MinimizeFlag = False,
    goals: options.Goals = None,
    costs: options.Costs = None,
    measured: options.Measured = None,
    skip_unknown: options.SkipUnknown = False,
    names: options.Properties = None,
    limits: options.Limits = None,
    scale: options.Scale = "auto",
    exclude: options.Exclude = None,
    require: options.Require = None,
    where: options.Where = None,
    ignore: options.Ignore = None,
    roles: options.Roles = None,
    cheap: options.CheapLabels = None,
    cheap_table: options.CheapTable = None,
    like: options.Like = None,
    related: options.Related = None,
    sheets: options.Sheets = None,
    method: options.Method = "auto",
    sampler: options.Sampler = None,
    parts: options.Parts = None,
    seed: options.Seed = 0,
    model: options.Model = None,
    dim: options.Dim = 12,
    device: options.Device = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Start a campaign in a new file."""
    # Whatever can be refused is refused before the slow step, featurising.
    goal = options.goal(
        target=target, window=window, maximize=maximize, minimize=minimize, named=goals
    )
    prices = options.costs(costs)
    goal_count = len(goals) if goals else 1
    names = list(dict.fromkeys(options.goal_properties(goal) + (names or [])))  # the goals' first
    strategy = Strategy(options.first_goal(goal), method, sampler=sampler, parts=parts or ())
    settings = Settings(strategy, seed, limits=parse_all(limits or ()))
    strategy.check_serves(
        goals=goal_count,
        has_constraints=bool(limits),
        has_costs=bool(prices.keys() - names[:goal_count]),
    )
    filters = Filters().plus(exclude or (), require or (), where or ())
    check_scale(scale or AUTO, strategy.goal.named_values, "the goal")
    strategy.check_cheap_labels(bool(cheap or cheap_table))
    check_output(file, CAMPAIGN, [*pool, measured, cheap_table, model, *(related or ())], force)

    table, results, estimates = read_tables([table_among(pool), measured, cheap_table], sheets)
    stated_roles = options.roles(roles)
    for column, role in stated_roles.items():
        if find([OUTCOME], role) and not find(names, column):
            names.append(column)
    measured_columns = _measured_columns(
        pool,
        table,
        results,
        properties=names,
        goals=names[:goal_count],
        cheaper=list(prices),
        limited=[limit.name for limit in settings.limits],
        cheap_labels=cheap or [],
    )
    with workers(jobs, scheduler), held_back("pool", "campaign"):
        candidates: matexplore.Pool | matexplore.SearchSpace
        if space_file := options.space_among(pool):
            if ignore or roles or cheap or cheap_table or model:
                raise InputError("a search space takes no --ignore, --role, --model or cheap label")
            candidates = matexplore.SearchSpace.read(space_file)
        else:
            candidates = matexplore.Pool.read(
                table or pool,
                measured=measured_columns,
                ignore=ignore or (),
                roles=stated_roles,
                cheap_labels=cheap or (),
                cheap_table=estimates,
                model=model,
                dim=dim,
                device=device,
            )
        campaign = Campaign(
            candidates,
            goal,
            method,
            seed,
            property_name=names[0] if names and not goals else None,
            properties=names[1:],
            costs=prices,
            limits=limits or (),
            scale=scale or AUTO,
            sampler=sampler,
            parts=parts or (),
            like=like,
        )
        if filters != Filters():
            campaign.filter(exclude=filters.exclude, require=filters.require, where=where or ())
        if results:
            campaign.record_table(results, skip_unknown=skip_unknown)
        _add_related(campaign, related or [])
        campaign.save(file, force=force)
    if table or space_file:
        print(campaign.space or campaign.schema, end="\n\n")
    print(campaign)


def _measured_columns(
    pool: list[Path],
    pool_table: Table | None,
    results: Table | None,
    *,
    properties: list[str],
    goals: list[str],
    cheaper: list[str],
    limited: list[str],
    cheap_labels: list[str],
) -> list[str]:
    """Return the names of what is measured, so that no column of those names becomes a feature.

    A goal or a limit that the pool's table gives for every candidate is known in advance instead.
    """
    main = properties[0] if properties else None
    measured_limits = incomplete_columns(pool_table, limited)
    known = set(goals).difference(measured_goals(pool_table, goals, measured_limits))
    others = [name for name in properties[1:] + cheaper + measured_limits if name != main]
    if results and main not in known and not options.space_among(pool):
        main = property_in(results, pool_table, main, others + cheap_labels)
    return [name for name in [main, *others] if name and name not in known]


def add(
    file: options.File,
    paths: Annotated[
        list[Path] | None,
        Argument(help="Structures, a table like the first one, or a wider search space."),
    ] = None,
    cheap: Annotated[
        str | None, Option("--cheap-label", help="Add this estimate of the property instead.")
    ] = None,
    cheap_table: options.CheapTable = None,
    related: options.Related = None,
    sheet: options.Sheet = None,
    device: options.Device = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Add candidates, in the feature space that the campaign began with.

    Or else widen its search space, or add a cheap label or related campaigns.
    """
    campaign = Campaign.open(file, device=device)
    is_given = [bool(paths), bool(cheap), bool(related)]
    if is_given.count(True) != 1 or (cheap_table and not cheap):
        raise InputError("give one of: candidates, --related, --cheap-label with any --cheap-table")
    if related:
        _add_related(campaign, related, sheet)
        print(campaign)
        return
    if space_file := options.space_among(paths or []):
        campaign.widen(matexplore.SearchSpace.read(space_file))
        print(campaign.space)
        return
    if cheap:
        (labels,) = read_tables([cheap_table], [sheet] if sheet else None)
        campaign.add_cheap_label(cheap, labels)
        print(f"added the cheap label {text(cheap)}")
        return
    with workers(jobs, scheduler):
        added, skipped = campaign.add(paths or [], sheet=sheet)
    print(f"added {added} candidates; skipped {skipped} already in the pool")


def _add_related(campaign: Campaign, paths: list[Path], sheet: str | None = None) -> None:
    for path in paths:
        campaign.add_related(read_table(path, sheet) if sheet else path)


def columns(file: options.File, roles: options.Roles = None) -> None:
    """Show the role of each column of the pool's table, or change some."""
    campaign = Campaign.open(file)
    if roles:
        campaign.set_roles(options.roles(roles))
    print(campaign.space or campaign.schema)


def goal(
    file: options.File,
    target: options.TargetValue = None,
    window: options.WindowEnds = None,
    maximize: options.MaximizeFlag = False,
    minimize: options.MinimizeFlag = False,
    goals: options.Goals = None,
    costs: options.Costs = None,
    name: Annotated[
        str | None, Option("--property", help="The property that the goal is on.")
    ] = None,
    limits: options.Limits = None,
    no_limits: Annotated[bool, Option("--no-limits", help="Drop the limits.")] = False,
    no_costs: Annotated[bool, Option("--no-costs", help="Drop the costs.")] = False,
    scale: options.Scale = None,
    margin: Annotated[
        float | None, number_option(help="By how much a better candidate must beat the best.")
    ] = None,
) -> None:
    """Change the goals, scale, limits or costs. What you leave out stays, as do all data."""
    if (limits and no_limits) or (costs and no_costs):
        raise InputError("--limit and --cost replace what there is; give neither beside its --no-")
    # For `set_goal`, None keeps what there is, and an empty collection drops it.
    new_goal = None
    if target is not None or window or maximize or minimize or goals:
        new_goal = options.goal(
            target=target, window=window, maximize=maximize, minimize=minimize, named=goals
        )
    campaign = Campaign.open(file)
    new_limits = () if no_limits else limits or None
    new_costs = options.costs(costs) if costs or no_costs else None
    campaign.set_goal(
        new_goal, property_name=name, limits=new_limits, scale=scale, costs=new_costs, margin=margin
    )
    print(campaign)


def filter_pool(
    file: options.File,
    exclude: options.Exclude = None,
    require: options.Require = None,
    where: options.Where = None,
    clear: Annotated[bool, Option("--clear", help="Drop the filters so far.")] = False,
) -> None:
    """Add filters on what may be suggested."""
    campaign = Campaign.open(file)
    count = campaign.filter(
        exclude=exclude or (), require=require or (), where=where or (), clear=clear
    )
    state = campaign.core.state()
    subject = "suggestions must" if state.has_space else f"{count} candidates"
    print(f"{subject} pass: {text(state.settings.filters) or 'no filters'}")
