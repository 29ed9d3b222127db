"""A long file goes through another reader, which must give what the plain one gives."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from matexplore import MatexploreError
from matexplore.tables import read
from matexplore.tables.table import Numbers

pytest.importorskip("polars")

ODD = ["", "n/a", " 7 ", "1.250", "1,5", "-0.5", "1e3", "007", "inf", "1_0", '"a,b"', '5" disc']
ODD += ['"', '"two\nlines"', "'=1+1", "\u22123", "total", "<4", "1;2", "+2", "2.", '""']


def outcome(path, threshold):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(read, "_BULK_BYTES", threshold)
        try:
            table = read.read_table(path)
        except MatexploreError as error:
            return str(error)
    found = {"lines": list(table.lines)}
    for name in table.columns:
        try:
            found[name] = table.numbers(name) if table.is_numeric(name) else table.words(name)
        except MatexploreError as error:
            found[name] = str(error)
    return found | {"ids": list(table.columns["id"])}


def written(folder, separator, mark, end, title, changes=()):
    rows = [
        [f"{n:04}", str(n % 9), f"{n / 8:.4f}".replace(".", mark), "ab"[n % 2]] for n in range(320)
    ]
    for row, column, cell in changes:
        rows[row][column : column + 1] = [cell]
    lines = [*["A title", ""] * title, separator.join(["id", "T", "x", "word"])]
    lines += [*map(separator.join, rows[:-2]), "", separator * 3, *map(separator.join, rows[-2:])]
    (path := folder / "t.csv").write_bytes(end.join(lines).encode("utf-8-sig"))
    return path


@given(
    st.sampled_from([",.", ";,", "\t.", ";."]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
    st.lists(
        st.tuples(st.sampled_from([0, 5, 310, 319]), st.integers(0, 4), st.sampled_from(ODD)),
        max_size=2,
    ),
)
@example(";,", "\n", False, [(310, 2, "1.250"), (310, 1, "1.250")])
def test_both_readers_agree(tmp_path_factory, marks, end, title, changes):
    path = written(tmp_path_factory.mktemp("bulk"), *marks, end, title, changes)
    assert outcome(path, 0) == outcome(path, 1 << 30)


@pytest.mark.parametrize("marks", [",.", ";,"])
def test_a_file_as_people_save_it_takes_the_fast_way(tmp_path, monkeypatch, marks):
    monkeypatch.setattr(read, "_BULK_BYTES", 0)
    table = read.read_table(written(tmp_path, *marks, "\r\n", True, [(310, 3, '"a,b"')]))
    assert [isinstance(cells, Numbers) for cells in table.columns.values()] == [
        False,
        True,
        True,
        False,
    ]
