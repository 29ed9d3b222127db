"""One offline HTML page on a cluster expansion."""

import base64
import io
from collections.abc import Callable
from importlib.resources import files

import jinja2
from matplotlib.figure import Figure

from matexplore.devices import Device
from matexplore.expansion import ClusterExpansion, compositions
from matexplore.expansion.diagnostics import Diagnostics
from matexplore.expansion.hull import above_hull
from matexplore.report import expansion_plots as plots
from matexplore.report.verdict import verdict


def expansion_page(model: ClusterExpansion, *, seed: int = 0, device: Device = None) -> str:
    examples, rmse = model.fitted_to(), model.training.rmse
    tests, x = (
        Diagnostics.of(model, seed=seed, device=device),
        compositions.shares(examples.orderings),
    )
    heights = above_hull(x, examples.values[:, None])[:, 0]
    images = {"ecis": _image(plots.ecis, model), "hull": _image(plots.hull, model, x, heights)}
    if rmse is not None:
        images["parity"] = _image(plots.parity, examples.table)
    for name, curve, label in [
        ("terms", tests.terms, "terms, beside the constant and points"),
        ("learning", tests.learning, "structures fitted"),
        ("larger", tests.larger, "size held out, in primitive cells"),
    ]:
        if len(curve):
            images[name] = _image(plots.errors, curve, label, rmse)

    table = examples.table.assign(formula=[ordering.formula() for ordering in examples.orderings])
    table = table.assign(miss=(table["held_out"] - table["value"]).abs()).reset_index()
    headline, findings = verdict(model, tests)
    template = files(__package__).joinpath("expansion.html").read_text(encoding="utf-8")
    return jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
        model=model,
        species=compositions.components(model.space.lattice)[0],
        headline=headline,
        findings=findings,
        images=images,
        stable=table[heights == 0].to_dict("records"),
        worst=table.dropna(subset="miss").nlargest(10, "miss").to_dict("records"),
    )


def _image(draw: Callable[..., None], *arguments: object) -> str:
    figure, content = Figure(figsize=(5, 3.7), layout="constrained"), io.BytesIO()
    draw(figure.subplots(), *arguments)
    figure.savefig(content, format="png", dpi=150)
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
