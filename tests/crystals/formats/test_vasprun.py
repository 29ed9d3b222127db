import gzip
import re

import numpy as np
import pytest

from matexplore.crystals.formats.vasprun import parse_vasprun

SETTINGS = {"NSW": 9, "IBRION": 2, "ISIF": 2, "ICHARG": 2, "NELM": 60, "EDIFF": 1e-5}
SETTINGS |= {"EDIFFG": -0.02, "PSTRESS": 0.0}


def rows(name, values, kind=""):
    lines = "".join(f"<v>{' '.join(map(str, row))}</v>" for row in values)
    return f'<varray name="{name}" {kind}>{lines}</varray>'


def structure(name="", edges=(3, 3, 3), flags="TTT"):
    return (
        f'<structure name="{name}"><crystal>{rows("basis", np.diag(edges))}</crystal>'
        + rows("positions", [[0, 0, 0], [0.5, 0.5, 0.5]])
        + rows("selective", ["TTT", flags], 'type="logical"')
        + "</structure>"
    )


def energy(value):
    names = ("e_fr_energy", "e_wo_entrp", "e_0_energy")
    return "<energy>" + "".join(f'<i name="{name}">{value}</i>' for name in names) + "</energy>"


def run(energies=(-5, -8), force=0, stress=(0, 0, 0), loop=(1, 1e-6, 0), given=(), **cell):
    """Two iron atoms. `loop` is the error of each electronic step, and `given` the settings."""
    tags = "".join(
        f'<i name="{key}"{" type=" + repr("int") if isinstance(value, int) else ""}>{value}</i>'
        for key, value in (SETTINGS | dict(given)).items()
    )
    steps = "".join(
        "<calculation>"
        + "".join(f"<scstep>{energy(value + error)}</scstep>" for error in loop)
        + structure(**cell)
        + rows("forces", [[0, 0, 0], [force, force, 0]])
        + rows("stress", np.diag(stress))
        + f"{energy(value)}</calculation>"
        for value in energies
    )
    atoms = "<rc><c>Fe</c><c>1</c></rc>" * 2
    return (
        '<modeling><generator><i name="version" type="string">6.4.2</i></generator>'
        f"<incar>{tags}</incar><parameters>{tags}</parameters><atominfo><atoms>2</atoms>"
        f'<array name="atoms"><set>{atoms}</set></array><array name="atomtypes"><set><rc>'
        "<c>2</c><c>Fe</c><c>55.8</c><c>8</c><c>PAW_PBE Fe 06Sep2000</c></rc></set></array>"
        f"</atominfo>{structure('initialpos', flags=cell.get('flags', 'TTT'))}{steps}"
        f"{structure('finalpos', **cell)}</modeling>"
    ).encode()


@pytest.mark.parametrize(
    "content",
    [
        run(force=0.014),
        run([-8], force=0.01),
        run(given={"NSW": 2, "NELM": 3}),
        run(force=3, flags="FFT"),
        run(stress=(90, 90, 90)),
        run(stress=(90, 90, 90), given={"ISIF": 4}),
        run(stress=(90, 90, 90), given={"ISIF": 3, "PSTRESS": 90.0}),
        run(stress=(0, 0, 90), given={"ISIF": 3}, edges=(3.1, 3.1, 3)),
        run(force=3, given={"ISIF": 7}),
        run([-7.9995, -8], force=3, given={"EDIFFG": 1e-3}),
        run([-8], force=3, given={"NSW": 0}),
        run([-8], force=3, given={"IBRION": -1}),
    ],
    ids=lambda _: "",
)
def test_a_run_that_met_its_criteria_gives_its_energy(content):
    assert parse_vasprun(content).properties == {"energy": -8}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (run([-5], force=2), "a force of 2.8"),
        (run([-5], force=2, given={"NSW": 1}), "a force"),
        (run(force=0.015), "a force of 0.021"),
        (run(force=3, flags="FTF"), "a force of 3 "),
        (run([-5], stress=(90, 90, 90), given={"ISIF": 3}), "a stress of 90"),
        (run([-5], given={"EDIFFG": 1e-3}), "one step"),
        (run(given={"EDIFFG": 1e-3}), "changed by 3 eV"),
        (run(given={"EDIFFG": 0.0}), "no criterion"),
        (run(given={"IBRION": 0, "NSW": 2}), "molecular dynamics"),
        (run(given={"IBRION": 6}), "no relaxation"),
        (run([-8], given={"NSW": 0, "ICHARG": 11}), "ICHARG = 11"),
        (run([-8], loop=[0], given={"NSW": 0}), "no self-consistent"),
        (run(loop=(1, 0.1, 0)), "electronic"),
        (run(loop=(1, 5e-5, 0), given={"NELM": 3}), "electronic"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_other_run_is_refused_with_its_cause(content, cause):
    with pytest.raises(ValueError, match=cause):
        parse_vasprun(content)


def test_a_real_relaxation_is_refused_without_its_last_step_or_with_other_settings(data):
    whole = gzip.decompress((data / "alloys/vasp/Al.xml.gz").read_bytes())
    start = whole.rindex(b"<calculation>")
    end = whole.index(b'<structure name="finalpos"')
    with pytest.raises(ValueError, match="a stress of 15"):
        parse_vasprun(whole[:start] + whole[end:])
    for tag, value in [("ICHARG", 11), ("IBRION", 0)]:
        changed = re.sub(rf'(?<="{tag}">)\s*\d+'.encode(), str(value).encode(), whole)
        with pytest.raises(ValueError, match=f"{tag} = {value}"):
            parse_vasprun(changed)
