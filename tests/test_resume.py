import shutil
import subprocess
import sys
from pathlib import Path

import matexplore
from matexplore import Pool
from matexplore.resume import FinishedParts


def test_a_part_is_found_by_the_contents_of_the_whole_request(tmp_path, monkeypatch):
    monkeypatch.setenv("MATEXPLORE_CACHE", str(tmp_path))

    def parts(last=2.0, option=1):
        values = [float(number) for number in range(5000)]
        pool = Pool(range(5001), {"x": [*values[:2500], last, *values[2500:]]})
        return FinishedParts("jobs", {"pool": pool, "option": option})

    parts().keep("first", [1.5])
    assert parts().recall("first") == [1.5] and parts().recall("second") is None
    assert parts(last=3.0).recall("first") is None and parts(option=2).recall("first") is None
    parts().forget()
    assert parts().recall("first") is None


def test_a_compiled_kernel_follows_a_change_in_another_file(tmp_path):
    package = tmp_path / "matexplore"
    source = Path(matexplore.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "thermo/kernel.py").write_text(
        "import numba\n"
        "from matexplore.thermo.engine.compiled import cached\n"
        "from matexplore.thermo.constant import VALUE\n"
        "kernel = cached(numba.njit(lambda: VALUE))\n"
    )
    code = "from matexplore.thermo.kernel import kernel as k; print(k(), len(k.stats.cache_hits))"

    def run(value):
        (package / "thermo/constant.py").write_text(f"VALUE = {value}\n")
        command = [sys.executable, "-B", "-c", code]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.split()

    assert [run(1), run(1), run(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
