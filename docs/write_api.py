"""Write docs/api.md from the docstrings of the public names. `make docs` runs it."""

import importlib
import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

PACKAGES = ["", ".search", ".campaign", ".features", ".features.training", ".crystals"]
PACKAGES += [".pool.spaces", ".oracles", ".expansion", ".expansion.inversion"]
PACKAGES += [".thermo", ".report", ".ax"]
INTRODUCTION = """# API reference

Every public name, from its docstring. `make docs` writes this page, so edit the docstrings and not
the page. Shapes are written as in `(candidates, d)`. [Extending matexplore](extending.md) shows how
the parts fit together.
"""
INTERNAL = "for matexplore's own modules"


def page() -> str:
    seen: list[Any] = []
    parts = [INTRODUCTION]
    for package in (importlib.import_module(f"matexplore{name}") for name in PACKAGES):
        parts.append(f"## {package.__name__}\n")
        for name in sorted(package.__all__, key=lambda name: (name[0].islower(), name)):
            thing = getattr(package, name)
            if callable(thing) and thing not in seen:
                seen.append(thing)
                parts += [f"### {name}\n", entry(name, thing), *members(name, thing)]
    return "\n".join(parts)


def entry(name: str, thing: Any) -> str:
    text = inspect.cleandoc(thing.__doc__ or "")
    if not text or text.startswith(f"{name}("):  # the latter is what a dataclass makes up
        raise SystemExit(f"{name} has no docstring")
    return f"`{name}{signature(thing)}`\n\n{escaped(text)}\n"


def members(owner: str, thing: Any) -> Iterator[str]:
    for name, member in vars(thing).items() if inspect.isclass(thing) else ():
        is_value = isinstance(member, property | cached_property)
        if name.startswith("_") or not (is_value or inspect.isroutine(member)):
            continue
        text = inspect.cleandoc(member.__doc__ or "")
        if text and INTERNAL not in " ".join(text.split()):
            call = "" if is_value else signature(getattr(thing, name))
            yield f"**`{owner}.{name}{call}`**\n\n{escaped(text)}\n"


def signature(thing: Any) -> str:
    """Without annotations, which the editor shows better."""
    if inspect.isclass(thing) and (
        issubclass(thing, Exception) or "Protocol" in str(thing.__bases__)
    ):
        return ""
    parameters = inspect.signature(thing).parameters.values()
    kept = [
        p.replace(annotation=p.empty) for p in parameters if p.name.strip("_") == p.name != "self"
    ]
    return re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(kept)))


def escaped(text: str) -> str:
    """Outside code, Markdown would read these as markup."""
    pieces = re.split(r"(`[^`]*`)", text)
    return "".join(p if p.startswith("`") else re.sub(r"([<*|\[])", r"\\\1", p) for p in pieces)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
