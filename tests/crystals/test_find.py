import shutil

import pytest

from matexplore import read_structures
from matexplore.errors import InputError

FRAME = '1\nLattice="3 0 0 0 3 0 0 0 3" {}\nPo 0 0 0\n'
POSCAR = "t\n1\n3 0 0\n0 3 0\n0 0 3\nPo\n1\nDirect\n0 0 0\n"


def fill(root, names, text=None):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text or (FRAME.format("") if ".xyz" in name else POSCAR))


@pytest.mark.parametrize("kind", [None, "zip", "gztar"])
def test_files_passed_over_are_counted_and_named_in_one_line(tmp_path, caplog, kind):
    fill(root := tmp_path / "all", "a.xyz b.res c.res.gz d.res sub/e.pdb run/CONTCAR run/f.cell")
    fill(root, ".hidden .git/x id_prop.csv atom_init.json out.xlsx report.html lat.in maps.log")
    fill(root / "run", "POSCAR INCAR OUTCAR.gz KPOINTS.relax slurm-1.out job.sh vaspout.h5")
    source = shutil.make_archive(root, kind, root) if kind else root
    assert list(read_structures(source)) == ["a", "run"]
    (line,) = caplog.messages
    assert "passed over 5 files" in line
    assert line.endswith("3 .res (b.res, c.res, ...), 1 .cell (run/f.cell), 1 .pdb (sub/e.pdb)")


def test_a_folder_without_structures_says_what_it_holds(tmp_path):
    fill(tmp_path, "a.pdb")
    with pytest.raises(InputError, match=r"no structure files.*a\.pdb"):
        read_structures(tmp_path)


@pytest.mark.parametrize(
    ("files", "roots", "ids"),
    [
        ("a/x.xyz a/y.xyz b/c/x.vasp x.xyz", ".", "a/x y b/c/x x"),
        ("a/x.xyz b/x.xyz b/y.xyz", "a b", "a/x b/x y"),
        ("a/x.xyz b/x.xyz", "a/x.xyz b/x.xyz", "a/x b/x"),
        ("a/s/x.xyz b/s/x.xyz", "a b", "a/s/x b/s/x"),
        ("a/0/POSCAR a/1/POSCAR b/0/POSCAR", "a b", "a/0 1 b/0"),
    ],
)
def test_equal_names_get_ids_from_their_paths(tmp_path, files, roots, ids):
    fill(tmp_path, files)
    assert list(read_structures([tmp_path / root for root in roots.split()])) == ids.split()


def test_equal_names_that_give_different_ids_keep_them(tmp_path):
    fill(tmp_path, "a/x.xyz")
    fill(tmp_path, "b/x.xyz", FRAME.format("") * 2)
    fill(tmp_path, "c/x.xyz", FRAME.format("id=mine"))
    assert list(read_structures(tmp_path)) == ["x", "x:0", "x:1", "mine"]
    fill(tmp_path, "d/x.xyz", FRAME.format("") * 2)
    assert list(read_structures(tmp_path)) == ["x", "b/x:0", "b/x:1", "mine", "d/x:0", "d/x:1"]


def test_a_file_given_twice_is_still_an_error(tmp_path):
    fill(tmp_path, "x.xyz")
    with pytest.raises(InputError, match="already used"):
        read_structures([tmp_path, tmp_path / "x.xyz"])


def test_a_published_archive_of_disordered_cifs_is_read_whole(data):
    assert len(read_structures(data / "as_saved/obelix_cifs.zip", strict=True)) == 321
