"""One offline HTML page on a cluster expansion."""

from matexplore.devices import Device
from matexplore.expansion import ClusterExpansion
from matexplore.expansion.diagnostics import Diagnostics
from matexplore.expansion.hull import above_hull
from matexplore.expansion.lattice import compositions
from matexplore.report import expansion_plots as plots
from matexplore.report.expansion_verdict import verdict
from matexplore.report.pages import image, render

_WORST_SHOWN = 10  # structures with the largest held-out errors


def expansion_page(model: ClusterExpansion, *, seed: int = 0, device: Device = None) -> str:
    examples = model.fitted_to()
    rmse = model.training.rmse
    diagnostics = Diagnostics.of(model, seed=seed, device=device)
    shares = compositions.shares(examples.orderings)
    heights = above_hull(shares, examples.values[:, None])[:, 0]
    images = {"ecis": image(plots.ecis, model), "hull": image(plots.hull, model, shares, heights)}
    if rmse is not None:
        images["parity"] = image(plots.parity, examples.table)
    for name, curve, label in [
        ("terms", diagnostics.terms, "terms, beside the constant and points"),
        ("learning", diagnostics.learning, "structures fitted"),
        ("larger", diagnostics.larger, "size held out, in primitive cells"),
    ]:
        if len(curve):
            images[name] = image(plots.errors, curve, label, rmse)

    table = examples.table.assign(formula=[ordering.formula() for ordering in examples.orderings])
    table = table.assign(miss=(table["held_out"] - table["value"]).abs()).reset_index()
    headline, findings = verdict(model, diagnostics)
    worst = table.dropna(subset="miss").nlargest(_WORST_SHOWN, "miss")
    return render(
        "expansion.html",
        model=model,
        species=compositions.components(model.space.lattice)[0],
        headline=headline,
        findings=findings,
        images=images,
        stable=table[heights == 0].to_dict("records"),
        worst=worst.to_dict("records"),
    )
