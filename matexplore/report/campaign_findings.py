"""The sentences at the head of a campaign's report."""

import math
from collections.abc import Iterator, Mapping

from matexplore.campaign.state import State
from matexplore.pool.pool import Pool
from matexplore.report.campaign_verdict import Skill
from matexplore.report.influences import influences
from matexplore.search.costs import fidelity_correlations
from matexplore.search.outcome_models import Models

_FEWEST_TO_COMPARE = 4  # results; the ranks of fewer often agree by chance
_LEAST_SKILL = 0.4  # a correlation that a model of a few dozen shuffled values seldom reaches
# Failures are many if they reach both this number and this share; fewer may be accidents.
_MANY_FAILURES = 3
_HIGH_FAILURE_SHARE = 0.15


def findings_of(
    state: State, pool: Pool, models: Models, skills: Mapping[str, Skill]
) -> tuple[str, list[str]]:
    """Return the report's headline and its findings. `skills` is by measured outcome."""
    headline = "Nothing is measured yet"
    findings: list[str] = []
    if skills:
        (name, skill), *others = skills.items()
        headline, findings = skill.verdict()
        if len(state.goals) > 1 or state.known_goals:
            headline = f"{name}: {headline[0].lower()}{headline[1:]}"
        for other_name, other_skill in others:
            other_headline, _ = other_skill.verdict()
            findings.append(f"{other_name}: {other_headline.lower()}.")
    findings += _on_failures(state)
    findings += _on_fidelities(models)
    findings += _on_related(models)
    results = state.results(state.asked[0])
    exact = {row: result.value for row, result in results.items() if result.is_exact}
    findings += influences(pool, exact, state.measured_names)
    findings += [
        f"{entry.id} is worth repeating: its {state.name(entry.property)} of {entry.value:g} lies "
        "far from the other values."
        for entry in state.far_out()
    ]
    return headline, findings


def _on_failures(state: State) -> Iterator[str]:
    failed = len(state.failures)
    tried = len(state.failures.keys() | state.done)
    if failed >= max(_MANY_FAILURES, _HIGH_FAILURE_SHARE * tried):
        yield (
            f"Many runs fail: {failed} of the {tried} candidates tried have failed or are "
            "impossible. The search learns where that happens, and keeps away from there. If the "
            "cause is one that the pool does not describe, mend that and retract the failures."
        )


def _on_related(models: Models) -> Iterator[str]:
    outcomes = {outcome.name: outcome for outcome in models.problem.outcomes}
    for hint in models.problem.hints:
        if hint.outcome not in outcomes:
            continue
        readings = outcomes[hint.outcome].readings
        count = len(readings.rows)
        correlation = hint.agreement(readings)
        start = f"The related campaign {hint.source}"
        if hint.skill < _LEAST_SKILL:
            yield f"{start} counts for little: its {hint.outcome} hardly follows from the settings."
            continue
        if correlation is None or count < _FEWEST_TO_COMPARE:
            yield f"{start} cannot be judged until more candidates have a {hint.outcome}."
            continue
        verdict = "is not yet shown to agree"
        if abs(correlation) > 2 / math.sqrt(count - 1):  # two standard errors
            verdict = "agrees" if correlation > 0 else "disagrees"
        yield (
            f"{start} {verdict} with this one: its predictions have a rank correlation of "
            f"{correlation:.2f} with the {count} results for {hint.outcome}."
        )


def _on_fidelities(models: Models) -> Iterator[str]:
    correlations = fidelity_correlations(models)
    for name, fidelity in models.problem.fidelities.items():
        if name not in correlations:
            yield f"Too few candidates have both measurements to judge {name}."
        elif fidelity.pays(correlations[name]):
            yield (
                f"{name} follows the property with a correlation of about {correlations[name]:g} "
                "in size, and is used to screen new candidates."
            )
        else:
            yield f"{name} says too little of the property for its cost, and is not asked for."
