import os
import subprocess
import sys

import pytest
import torch

from matexplore import Campaign, MatexploreError, Target, backtest, devices, resolve_device
from matexplore.campaign import backtesting
from matexplore.cli.app import run
from matexplore.features.training.distributed import joined
from matexplore.search import Space


@pytest.fixture
def cards(monkeypatch):
    """Four cards that torch is said to have. Trying one raises what is put in the list."""
    faults = []
    ones = torch.ones

    def tried(*size, device=None, **options):
        if faults and str(device).startswith("cuda"):
            raise faults[0]
        return ones(*size, **options)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch, "ones", tried)
    for cached in (caches := (devices._fault, devices._warned)):
        cached.cache_clear()
    yield faults
    for cached in caches:
        cached.cache_clear()


def test_only_long_work_goes_to_a_card_unless_one_is_named(cards):
    assert resolve_device(None, work=0.1).type == resolve_device("cpu", work=1e6).type == "cpu"
    assert resolve_device(None, work=100).type == resolve_device("cuda", work=0).type == "cuda"


def test_everyday_jobs_leave_the_card_alone_and_backtests_keep_their_cores(
    cards, monkeypatch, pool, answers, known, caplog
):
    cards.append(RuntimeError("it was tried"))
    for method in ("auto", "discrete-bo", "continuous-bo"):
        campaign = Campaign(pool, Target(3), method)
        campaign.record(known)
        campaign.suggest(2)
    spread = []
    monkeypatch.setattr(backtesting, "spread", lambda *job, **_: spread.append(1) or map(*job))
    backtest(pool, answers, Target(3), trials=2, runs=2)
    assert spread
    assert "it was tried" not in caplog.text


def test_a_card_that_torch_cannot_drive_gives_one_line_with_the_cure(cards, caplog):
    cards.append(RuntimeError("CUDA error: no kernel image is available\nfor execution"))
    with pytest.raises(MatexploreError, match=r"^torch .* cannot drive cuda .*--device cpu$"):
        resolve_device("cuda")
    assert resolve_device(None).type == resolve_device(None).type == "cpu"
    assert caplog.text.count("install a build of torch") == 1


def test_a_full_card_gives_one_line_with_the_cure(pool, known, tmp_path, monkeypatch, capsys):
    campaign = Campaign(pool, Target(3), path=tmp_path / "c.db")
    campaign.record(known)

    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB.\nGPU 0 has")

    monkeypatch.setattr(Space, "of", full)
    with pytest.raises(MatexploreError, match="ran out of memory"):
        campaign.suggest()
    assert run(["suggest", str(campaign.path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "--device cpu" in line


@pytest.mark.parametrize("name", [None, "cuda", "cuda:0"])
def test_each_rank_takes_its_own_card(cards, monkeypatch, name):
    monkeypatch.setenv("LOCAL_RANK", "2")
    with joined(resolve_device(name)) as device:
        assert device == torch.device("cuda", 2)
    monkeypatch.setenv("LOCAL_RANK", "4")
    with pytest.raises(MatexploreError, match="more processes"), joined(resolve_device(name)):
        pass


def test_chunks_follow_the_free_memory(monkeypatch):
    def entries(free):
        monkeypatch.setattr(devices, "spare_bytes", lambda _: free)
        return devices.chunk_entries(torch.device("cuda"))

    assert entries(64 << 30) == 16 * entries(4 << 30) == 1 << 28


def test_a_campaign_on_a_table_needs_no_crystal_library(tmp_path):
    rows = "".join(f"{t},{s},{t % 7}\n" for t in range(12) for s in ("water", "DMF"))
    (tmp_path / "t.csv").write_text("T,solvent,yield\n" + rows)
    (tmp_path / "m.csv").write_text("T,solvent,yield\n" + "".join(rows.splitlines(True)[::4]))
    lines = [
        "init c.db --pool t.csv --measured m.csv --property yield --maximize",
        "suggest c.db -n 2",
        "status c.db",
        "export c.db --predictions -o p.csv",
        "report c.db -o r.html",
        "backtest --pool t.csv --labels t.csv --property yield --maximize --trials 2 --runs 1",
    ]
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['ase', 'pymatgen', 'spglib', 'gemmi']))\n"
        "from matexplore.cli.app import run\n"
        f"sys.exit(any(run(line.split()) for line in {lines!r}))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


THREADS_SEEN = """
import sys
import torch
from threadpoolctl import threadpool_limits
from matexplore.devices import threads_for

torch.get_num_threads()  # at which torch sets its own number, once
threadpool_limits(16, user_api="openmp")
if sys.argv[1] == "fixed":
    torch.set_num_threads(16)
for products in (1, 5 << 24, 1 << 40):
    with threads_for(products):
        print(torch.get_num_threads())
print(torch.get_num_threads())
"""


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="needs torch with MKL")
@pytest.mark.parametrize(("choice", "seen"), [("free", "2 5 16 16"), ("fixed", "16 16 16 16")])
def test_small_steps_get_few_threads_unless_the_user_has_fixed_their_number(choice, seen):
    settings = {key: value for key, value in os.environ.items() if key != "MKL_NUM_THREADS"}
    command = [sys.executable, "-c", THREADS_SEEN, choice]
    done = subprocess.run(command, env=settings, capture_output=True, text=True, check=True)
    assert done.stdout.split() == seen.split()
