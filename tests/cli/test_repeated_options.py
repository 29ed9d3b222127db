import pytest
import typer

from matexplore.cli.app import app, run

INIT = "init c.db --pool pool.csv"


def commands(group, words=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*words, name))
        else:
            yield (*words, name), command


COMMANDS = dict(commands(typer.main.get_command(app)))


def given(parameter, value):
    if parameter.param_type_name == "argument":
        return [value]
    return [parameter.opts[0], *[value] * parameter.nargs]


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_no_option_of_any_command_loses_a_value(words, monkeypatch):
    command = COMMANDS[words]
    received = {}
    monkeypatch.setattr(command, "callback", lambda **values: received.update(values))
    for option in command.params:
        if option.param_type_name != "option" or option.is_flag:
            continue
        required = [one for one in command.params if one.required and one is not option]
        line = [word for one in required for word in given(one, "1")]
        first, second, *_ = option.type_descriptor.choices or ["1", "2"]
        line += given(option, first)
        command.main([*line, *given(option, first)], standalone_mode=False)
        line += given(option, second)
        if option.multiple:
            command.main(line, standalone_mode=False)
            assert list(map(str, received[option.name])) == [first, second]
            continue
        with pytest.raises(typer.TyperException, match=f"{option.opts[0]} was given as both"):
            command.main(line, standalone_mode=False)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{INIT} --target 1 --target=2", "--target was given as both '1' and '2'"),
        (f"{INIT} --target 1 --target 2 --target 1", "both '1' and '2'"),
        (f"{INIT} --window 1 2 --window 1 3", "both '1 2' and '1 3'"),
        (f"{INIT} --target one --target 2", "--target"),
        ("suggest c.db -n3 --count 4", "--count was given as both '3' and '4'"),
        ("record c.db c1 -1.5 --sd 0.1 --sd 0.2", "--sd was given as both"),
        ("pretrain cifs -o m.safetensors --keep-labels --no-keep-labels", "contradict"),
    ],
)
def test_the_refusal_is_one_line_and_nothing_is_written(cli, tmp_path, line, message):
    before = set(tmp_path.iterdir())
    (printed,) = cli(line, fails=True).splitlines()
    assert message in printed
    assert set(tmp_path.iterdir()) == before


def test_one_value_in_two_spellings_is_no_conflict(cli):
    cli(f"{INIT} --target 2.5 --target 2,5 --measured known.csv --measured ./known.csv")
    assert cli("status c.db --json --json") == cli("status c.db --json")


def test_a_value_that_looks_like_an_option_is_not_counted(cli):
    cli(f"{INIT} --maximize")
    cli("record c.db c1 -1.5 --note --sd --sd 0.1")


def test_help_comes_before_the_refusal():
    assert run(["suggest", "-n", "1", "-n", "2", "--help"]) == 0
