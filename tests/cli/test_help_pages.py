import shlex
from importlib.metadata import version

import pytest
import typer

from matexplore.cli.app import app, run
from matexplore.cli.help_pages import EXAMPLES, OPTIONS


def commands(group, prefix=""):
    for name, own in group.commands.items():
        if hasattr(own, "commands"):
            yield from commands(own, f"{prefix}{name} ")
        else:
            yield prefix + name, own


COMMANDS = dict(commands(typer.main.get_command(app)))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_page_has_each_option_and_an_example_that_parses(name, capsys):
    assert run([*name.split(), "--help"]) == 0
    page = capsys.readouterr().out
    for option in COMMANDS[name].params:
        if option.param_type_name == "option":
            assert option.get_help_record(typer.Context(COMMANDS[name]))[0] in page
    example = shlex.split(page.splitlines()[-1])
    assert example == ["matexplore", *name.split(), *shlex.split(EXAMPLES[name])]
    COMMANDS[name].make_context(name, example[1 + len(name.split()) :])


def test_the_tables_name_only_what_exists():
    options = {flag for own in COMMANDS.values() for one in own.params for flag in one.opts}
    assert set(" ".join(OPTIONS.values()).split()) <= options
    assert EXAMPLES.keys() == COMMANDS.keys()


@pytest.mark.parametrize("group", [[], ["ce"]])
def test_every_command_is_under_a_task_with_a_whole_sentence(group, capsys):
    run([*group, "--help"])
    page = capsys.readouterr().out
    assert "Commands:" not in page
    assert "..." not in page.partition("\n")[2]


def test_the_version_is_that_of_the_package(capsys):
    assert run(["--version"]) == 0
    assert capsys.readouterr().out == f"matexplore {version('matexplore')}\n"
