"""What `--help` shows: commands and options grouped by task, and an example of each command."""

from collections.abc import Mapping
from typing import Any

from typer.core import TyperCommand, TyperGroup

COMMANDS = {
    "matexplore": {
        "Run a campaign": "init suggest record status report export run",
        "Change a campaign": "add goal filter columns reserve withdraw retract",
        "Make candidates, and compare methods": "pool backtest",
        "Crystal graph networks": "predict featurize pretrain",
        "Alloys": "ce",
        "Try it out": "demo challenge",
    },
    "ce": {
        "Fit an expansion": "enumerate fit suggest run",
        "Use it at 0 K": "predict ground-states design features export",
        "Finite temperature and disorder": "phase-diagram mc sqs",
    },
}

OPTIONS = {
    "Candidates": "--pool --role --ignore --model --dim",
    "Goal": "--target --window --maximize --minimize --goal --limit --cost --scale",
    "What is already known": "--measured --skip-unknown --related --cheap-label --cheap-table",
    "What may be suggested": "--exclude --require --where --same",
    "Lattice": "--lattice --a --c --species",
    "What stays fixed": "--concentration --ratio --freeze",
    "Method": "--method --sampler --part --like --select --noise --folds",
    "Output": "--output --plot --table --snapshots --history --json --force",
    "How it runs": "--seed --device --jobs --scheduler --timeout",
}
_LONG_LIST = 12  # options; up to so many are taken in at a glance

EXAMPLES = {
    "init": "gaps.db --pool cifs --measured measured.csv --target 2.5",
    "suggest": "gaps.db -n 3",
    "record": "gaps.db GaP 2.26",
    "status": "gaps.db",
    "report": "gaps.db -o report.html",
    "export": "gaps.db --predictions -o predictions.csv",
    "run": "gaps.db --command ./measure.sh --trials 30",
    "add": "gaps.db more-cifs",
    "goal": "gaps.db --window 1.1 1.5",
    "filter": "gaps.db --exclude Pb,Cd",
    "columns": "recipes.db --role oven=note",
    "reserve": "gaps.db GaN",
    "withdraw": "gaps.db GaN",
    "retract": "gaps.db GaP",
    "backtest": "--pool cifs --labels answers.csv --target 2.5",
    "predict": "SrTiO3 GaN --all",
    "featurize": "cifs -o features.csv",
    "pretrain": "cifs --labels gaps.csv --init shipped -o mine.safetensors",
    "demo": "my-demo",
    "challenge": "",
    "pool grid": "T=300:900:50 solvent=water,DMF -o recipes.csv",
    "pool mixture": "Fe Co Ni --step 0.05 -o mixtures.csv",
    "pool formulas": "'In(x)Ga(1-x)N' --step 0.02 -o nitrides.csv",
    "pool substitute": "NaCl.cif --elements Ti,Zr,C,N -o compounds.extxyz",
    "ce enumerate": "--lattice lat.in --max-cells 6 -o orderings.extxyz",
    "ce fit": "atat --property energy --per-cell --mixing -o model.json",
    "ce suggest": "model.json --max-cells 8 -n 5 -o next",
    "ce run": "--lattice lat.in --calculator emt -o hull",
    "ce predict": "model.json orderings.extxyz",
    "ce ground-states": "model.json --max-cells 10",
    "ce design": "model.json --supercell 4,4,4 --minimize",
    "ce features": "orderings.extxyz --lattice lat.in --cutoffs 5,3 -o correlations.csv",
    "ce export": "model.json -o for-atat",
    "ce phase-diagram": "model.json --temperatures 300:550:50 -o diagram",
    "ce mc": "model.json --supercell 6,6,6 --temperatures 600 --concentration Au=0.5",
    "ce sqs": "--lattice rndstr.in --cells 16 -o POSCAR",
}


class GroupedCommands(TyperGroup):
    """Each command is shown with its whole first sentence."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        rows = {
            name: (name, _first_sentence(command.help)) for name, command in self.commands.items()
        }
        _write(formatter, rows, COMMANDS.get(ctx.info_name, {}), title_of_rest="Commands")


class GroupedOptions(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows: dict[str, dict[str, Any]] = {"argument": {}, "option": {}}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                rows[parameter.param_type_name][parameter.opts[0]] = record
        is_long = len(rows["option"]) > _LONG_LIST
        _write(formatter, rows["argument"], groups={}, title_of_rest="Arguments")
        _write(formatter, rows["option"], OPTIONS if is_long else {}, title_of_rest="Options")

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        name = ctx.command_path.partition(" ")[2]
        with formatter.section("Example"):
            # Not wrapped, so that it can be copied.
            formatter.write(f"  {ctx.command_path} {EXAMPLES[name]}".rstrip() + "\n")


def _write(
    formatter: Any, rows: Mapping[str, Any], groups: Mapping[str, str], title_of_rest: str
) -> None:
    """Write a section for each group. The rows in no group come first, as the command's own."""
    sections = {title: names.split() for title, names in groups.items()}
    grouped = {name for names in sections.values() for name in names}
    rest = [name for name in rows if name not in grouped]
    for title, names in {title_of_rest: rest, **sections}.items():
        section_rows = [rows[name] for name in names if name in rows]
        if section_rows:
            with formatter.section(title):
                formatter.write_dl(section_rows)


def _first_sentence(text: str | None) -> str:
    paragraph, _, _ = (text or "").partition("\n\n")
    sentence, _, _ = " ".join(paragraph.split()).partition(". ")
    return sentence.rstrip(".") + "."
