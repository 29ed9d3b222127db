"""The inner loops, against energies worked out from scratch and against each other."""

import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numba
import numpy as np
import pytest

from matexplore.expansion import Supercell
from matexplore.thermo.engine import lockstep
from matexplore.thermo.engine.chains import Chains, System, _warn_once, gpu_for
from matexplore.thermo.engine.compiled import _Files
from matexplore.thermo.engine.lockstep import Lockstep
from matexplore.thermo.engine.moves import moves_keeping
from matexplore.thermo.engine.sites import Sites
from matexplore.thermo.engine.vectors import LANES, store


def started(model, repeats, is_canonical, count):
    sites = Sites(model.space.lattice, Supercell.of(np.diag(repeats).tolist()))
    kept = np.eye(len(sites.species)) if is_canonical else model.region().equal
    counts = sites.filling(model.region(True))
    rng = np.random.default_rng(0)
    labels = np.array([sites.shuffled(counts, rng) for _ in range(count)])
    system = System.of(model.space, model.result.eci.numpy(), sites)
    return system, moves_keeping(sites, kept), labels, range(count)


@pytest.mark.parametrize("repeats", [[2, 1, 2], [4, 3, 4]])
@pytest.mark.parametrize("is_canonical", [False, True])
def test_the_summed_changes_are_the_energy(small, repeats, is_canonical):
    system, moves, labels, _ = given = started(small[0], repeats, is_canonical, 70)
    kinds = [(Chains(*given), 1e-9)]
    if (moves.sizes == 1).all() or is_canonical:
        kinds.append((Lockstep(*given, 0), 1e-3))
    for chains, tolerance in kinds:
        last = chains.run(10, np.linspace(1, 10, 70))[:, -1]
        assert (chains.labels != labels).any()
        assert last[:, 0] == pytest.approx(system.energies(chains.labels), abs=tolerance)
        slots = system.sites.first_slots + chains.labels
        assert (last[:, 2:] == system.sites.species.T[slots].sum(1)).all()


def test_each_site_is_as_often_its_neighbours_neighbour(small):
    """Else a hop and its reverse would not be tried equally often."""
    sites = started(small[0], [4, 3, 4], is_canonical=False, count=1)[0].sites
    tries = np.zeros((len(sites), len(sites)))
    np.add.at(tries, (np.arange(len(sites))[:, None], sites.neighbours), 1)
    assert (tries == tries.T).all()
    assert (tries.sum(1) - tries.diagonal() >= 12).all()
    assert (sites.first_slots[sites.neighbours] == sites.first_slots[:, None]).all()


def test_a_chain_in_step_does_not_depend_on_its_neighbours(ising):
    system, moves, labels, seeds = started(ising("bcc"), [3, 3, 3], False, 70)
    whole = Lockstep(system, moves, labels, seeds, 5).run(4, 10.0)
    assert (Lockstep(system, moves, labels[60:], seeds[60:], 5).run(4, 10.0) == whole[60:]).all()


def test_the_logarithms_are_those_of_xoshiros_numbers():
    luck = np.random.default_rng(0).integers(1 << 32, size=(4, LANES), dtype=np.uint32)
    a, b, c, d = luck.copy()
    found = np.empty((1, LANES), np.float32)
    draw = numba.njit(lambda luck, found: store(found, 0, lockstep._log_uniform(luck)))
    for _ in range(200):
        draw(luck, found)
        assert found[0] == pytest.approx(np.log((((a + d) >> 1) + 1) / 2**31), rel=1e-6, abs=1e-6)
        shifted = b << 9
        c ^= a
        d ^= b
        b ^= c
        a ^= d
        c ^= shifted
        d = d << 11 | d >> 21


@pytest.mark.cuda
@pytest.mark.parametrize("is_canonical", [False, True])
def test_a_card_takes_the_steps_of_the_cpu(small, is_canonical, caplog):
    if not gpu_for("cuda"):
        pytest.skip("numba cannot use the card")
    is_simulated = numba.config.ENABLE_CUDASIM
    given = started(small[0], [4, 3, 4], is_canonical, 1 if is_simulated else 40)
    with np.errstate(over="ignore"):
        one, other = (
            Chains(*given, device=device).run(2, 3.0, steps=3 if is_simulated else 500)
            for device in ("cpu", "cuda")
        )
    assert one == pytest.approx(other)
    assert "on the CPU" not in caplog.text


def test_a_card_whose_kernel_does_not_compile_gives_way_in_one_line(small, monkeypatch, caplog):
    def run(*_):
        raise RuntimeError("no such target")

    given = started(small[0], [4, 3, 4], True, 2)
    expected = Chains(*given).run(4, 3.0)
    _warn_once.cache_clear()
    broken = SimpleNamespace(sent=np.copy, fetched=np.copy, run=run)
    monkeypatch.setattr("matexplore.thermo.engine.chains.gpu_for", lambda _: broken)
    chains = Chains(*given, device="cuda")
    assert np.hstack([chains.run(2, 3.0), chains.run(2, 3.0)]) == pytest.approx(expected)
    (line,) = caplog.messages
    assert "no such target" in line


def test_that_also_holds_in_numbas_simulator():
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "steps_of_the_cpu and True"]
    settings = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    done = subprocess.run(command, env=settings, capture_output=True, text=True, check=False)
    assert " passed" in done.stdout and not done.returncode, done.stdout


def test_kernels_that_are_compiled_at_once_never_share_a_file(tmp_path):
    """Each writer sees an empty folder, as one does that begins before the other has finished."""
    for layout in "CF":
        (tmp_path / layout).mkdir()
        _Files(str(tmp_path / layout), "kernel", source_stamp=None).save(
            layout, f"code for {layout}"
        )
        shutil.copytree(tmp_path / layout, tmp_path / "shared", dirs_exist_ok=True)
    shared = _Files(str(tmp_path / "shared"), "kernel", source_stamp=None)
    assert [shared.load(layout) for layout in "CFA"] == ["code for C", "code for F", None]
