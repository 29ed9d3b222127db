"""One reader for text files: at any length it gives what the standard library and our rule do."""

import csv
import os
import threading

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from matexplore import MatexploreError
from matexplore.outputs import Kind
from matexplore.tables.read import read_table
from matexplore.tables.table import Numbers, Table
from matexplore.tables.write import write_table

ODD = ["", "n/a", " 7 ", "1.250", "1,250", "-0.5", "1e3", "007", "inf", "1_0", '"a,b"', '5" disc']
ODD += ['"two\nlines"', "\u22123", "<4", "+2", "2.", '""', "980", "True", "-", "TBD", "0x1F", "1d2"]
NAMES = ["id", "T", "x", "y", "word"]


def outcome(table):
    found = {"lines": list(table.lines)}
    for name in table.columns:
        try:
            found[name] = table.numbers(name) if table.is_numeric(name) else table.words(name)
        except MatexploreError as error:
            found[name] = str(error)
    return found | {"typed": [list(table.text(name)) for name in table.columns]}


def written(folder, separator, mark, end, title, changes=()):
    rows = [
        [f"{n:04}", str(n % 9), f"{n / 8:.4f}", f"{1 + n / 8:.3f}", "ab"[n % 2]] for n in range(320)
    ]
    rows = [[cell.replace(".", mark) for cell in row] for row in rows]
    for row, column, cell in changes:
        rows[row][column] = f'"{cell}"' if separator in cell and '"' not in cell else cell
    lines = [*["A title", ""] * title, separator.join(NAMES)]
    lines += [*map(separator.join, rows[:-2]), "", separator * 7, *map(separator.join, rows[-2:])]
    (path := folder / "t.csv").write_bytes(end.join(lines).encode("utf-8-sig"))
    return path


def slowly(path, separator):
    """Every cell as text, from the csv module."""
    with path.open(encoding="utf-8-sig") as file:
        rows = dict(enumerate(csv.reader(file, delimiter=separator), start=1))
    rows = {line: row for line, row in rows.items() if len(row) == len(NAMES) and row != NAMES}
    columns = {name: [row[n].strip() for row in rows.values()] for n, name in enumerate(NAMES)}
    return Table(str(path), list(rows), columns, separator)


@settings(max_examples=150)
@given(
    st.sampled_from([",.", ";,", "\t.", "\t,", ";."]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
    st.lists(
        st.tuples(st.sampled_from([1, 5, 310, 319]), st.integers(1, 4), st.sampled_from(ODD)),
        max_size=2,
    ),
)
@example(";,", "\n", False, [(310, 2, "1.250"), (310, 1, "1.250")])
@example("\t.", "\n", False, [(310, 3, "980")])
def test_parsed_columns_equal_their_text(tmp_path_factory, marks, end, title, changes):
    path = written(tmp_path_factory.mktemp("text"), *marks, end, title, changes)
    assert outcome(read_table(path)) == outcome(slowly(path, marks[0]))


@pytest.mark.parametrize("marks", [",.", ";,"])
def test_plain_numbers_never_become_python_strings(tmp_path, marks):
    table = read_table(written(tmp_path, *marks, "\r\n", True, [(310, 2, "n/a")]))
    parsed = [name for name, cells in table.columns.items() if isinstance(cells, Numbers)]
    assert parsed == ["T", "x", "y"]


@pytest.mark.parametrize("count", [3, 300_000])
def test_a_doubtful_point_is_refused_at_any_length(tmp_path, count):
    rows = "".join(f"c{n}\t{n % 5},5\t1.{250 + n % 500}\n" for n in range(count))
    (tmp_path / "t.tsv").write_text("id\tgap\tT\n" + rows)
    table = read_table(tmp_path / "t.tsv")
    assert table.numbers("gap")[:2] == [0.5, 1.5]
    with pytest.raises(MatexploreError, match=r"row 2, column 'T'.* decimals or thousands"):
        table.numbers("T")


@pytest.mark.parametrize("before", [1, 500])
@pytest.mark.parametrize(
    ("last", "cause"),
    [("z,1,x,2", "more cells"), ('z,1,"x\ny,2,x"', "a quotation mark"), ('z,1,"x', "a quotation")],
)
def test_a_fault_is_located_wherever_it_lies(tmp_path, before, last, cause):
    rows = ['a,1,"two\nlines"', *["b,2,"] * before]
    (tmp_path / "t.csv").write_text("\n".join(["Title", "id,gap,note", *rows, last, ""]))
    with pytest.raises(MatexploreError, match=f"row {before + 4}: .*{cause}"):
        read_table(tmp_path / "t.csv")


def test_three_decimals_throughout_are_decimals(tmp_path):
    (tmp_path / "t.tsv").write_text("id\tT\na\t1.250\nb\t980.000\n")
    assert read_table(tmp_path / "t.tsv").numbers("T") == [1.25, 980]


def test_a_pipe_is_read_like_a_file(tmp_path):
    os.mkfifo(path := tmp_path / "t.csv")
    threading.Thread(target=path.write_text, args=["T,code\n1.5,007\n"]).start()
    table = read_table(path)
    assert (table.numbers("T"), table.words("code")) == ([1.5], ["007"])


TEXT = st.text("aé07e.,;|'\"=+-@ \t<", max_size=8).map(str.strip)
FLOATS = st.none() | st.floats(allow_nan=False, allow_infinity=False)
FLOATS |= st.integers(1000, 9999).map(lambda n: n / 1000) | st.integers(100, 999).map(float)
ROWS = st.tuples(TEXT.filter(bool), FLOATS, st.integers(-(10**12), 10**12), TEXT)


@settings(max_examples=100)
@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx"])
@given(rows=st.lists(ROWS, min_size=1, max_size=6))
def test_what_is_written_reads_back_equal(tmp_path_factory, suffix, rows):
    path = tmp_path_factory.mktemp("round") / f"table{suffix}"
    frame = pd.DataFrame(rows, columns=["id", "gap", "count", "note"]).astype({"gap": float})
    write_table(frame, path, Kind("a table"))
    table = read_table(path)
    columns = table.text("id"), table.numbers("gap"), table.numbers("count"), table.text("note")
    assert list(zip(*columns, strict=True)) == rows
