"""One offline HTML page on a cluster expansion."""

from matexplore.devices import Device
from matexplore.expansion import ClusterExpansion
from matexplore.expansion.diagnostics import Diagnostics
from matexplore.expansion.hull import above_hull
from matexplore.expansion.lattice import compositions
from matexplore.report import expansion_plots as plots
from matexplore.report.expansion_verdict import verdict
from matexplore.report.pages import image, render


def expansion_page(model: ClusterExpansion, *, seed: int = 0, device: Device = None) -> str:
    examples = model.fitted_to()
    rmse = model.training.rmse
    tests = Diagnostics.of(model, seed=seed, device=device)
    x = compositions.shares(examples.orderings)
    heights = above_hull(x, examples.values[:, None])[:, 0]
    images = {"ecis": image(plots.ecis, model), "hull": image(plots.hull, model, x, heights)}
    if rmse is not None:
        images["parity"] = image(plots.parity, examples.table)
    for name, curve, label in [
        ("terms", tests.terms, "terms, beside the constant and points"),
        ("learning", tests.learning, "structures fitted"),
        ("larger", tests.larger, "size held out, in primitive cells"),
    ]:
        if len(curve):
            images[name] = image(plots.errors, curve, label, rmse)

    table = examples.table.assign(formula=[ordering.formula() for ordering in examples.orderings])
    table = table.assign(miss=(table["held_out"] - table["value"]).abs()).reset_index()
    headline, findings = verdict(model, tests)
    return render(
        "expansion.html",
        model=model,
        species=compositions.components(model.space.lattice)[0],
        headline=headline,
        findings=findings,
        images=images,
        stable=table[heights == 0].to_dict("records"),
        worst=table.dropna(subset="miss").nlargest(10, "miss").to_dict("records"),
    )
