import openpyxl
import pandas as pd
import pytest

from matexplore.errors import InputError
from matexplore.outputs import Kind
from matexplore.schema.labels import read_labels
from matexplore.schema.results import sheet_of
from matexplore.tables.grammar import finite
from matexplore.tables.read import read_table
from matexplore.tables.write import write_table

NEW = Kind("a table")


def read_sheet(path, name, others=()):
    return sheet_of(read_table(path), "id", name, others)


def saved(folder, text):
    path = folder / "results.csv"
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        "id,band_gap\n007,2.25\nNaN,-0.5\n",
        "\ufeffID,Band Gap\r\n007,2.25\r\nNaN,-0.5\r\n",
        "id;band_gap\n007;2,25\nNaN;-0,5\n",
        "id\tBANDGAP\n007\t2.25\nNaN\t\u22120.5\n",
        'id,band_gap\n"007","2,25"\n"NaN","-0,5"\n',
        "Gaps, week 3\n\nid,band_gap,,\n\n 007 , 2.25 ,,\n,,,\nNaN,-5e-1",
        "sep=;\nband_gap;id\n2.25;007\n-0.5;NaN\n",
        "id,band_gap\n007,2.25\nNaN,-0.5\nTotal:,1.75\n",
        ",id,band_gap\n0,007,2.25\n1,NaN,-0.5\n",
        "sample,band_gap,date\n007,2.25,3 May\nNaN,-0.5,04/05/2026\nlater,,\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    for name in ("band_gap", None):
        assert read_labels(saved(tmp_path, text), name)[1] == {"007": 2.25, "NaN": -0.5}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('id,gap\na,"1,234"\n', "decimals or thousands"),
        ("id;gap\na;0,5\nb;0.25\n", "mixes decimal marks"),
        ("id,gap\na,1\nb,inf\n", "row 3, column 'gap'"),
        ("id,gap\na,2,5\n", "more cells than the header"),
        ("id,gap,gap\na,1,2\n", "two columns"),
        ("id,gap,cost\na,1,2\n", "--property"),
        ("id,gap\n,1\n", "has no id"),
        ("id,gap\na,1\na,2\n", "occurs twice"),
        ("id,gap,sd\na,1,-1\n", "negative"),
        ("a,1\nb,2\n", "no header"),
        ("id,gap\n", "no rows"),
        ("", "no header"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause) as caught:
        read_labels(saved(tmp_path, text), None)
    assert "results.csv" in str(caught.value)


def test_error_bars_and_notes_come_along(tmp_path):
    sheet = read_sheet(saved(tmp_path, "id,Gap,SD,Note\na,1,0.1,film\n"), None)
    name, (row,) = sheet.name, sheet.measurements
    assert (name, row.id, row.value, row.sd, row.note) == ("Gap", "a", 1, 0.1, "film")


@pytest.mark.parametrize("header", ["gap,gap_sd", "value,gap_sd", "Value,SD Gap", "value,value_sd"])
def test_an_error_bar_is_found_under_the_propertys_name_or_its_columns(tmp_path, header):
    path = saved(tmp_path, f"id,{header},density\na,1,0.1,5\n")
    rows = read_sheet(path, "gap", ["density"]).measurements
    assert [(row.value, row.sd) for row in rows] == [(1, 0.1), (5, None)]


def test_a_spreadsheet_finds_no_formula(tmp_path):
    table = pd.DataFrame({"id": ["=1+1"], "gap": [-1.0]})
    write_table(table, tmp_path / "out.csv", NEW)
    write_table(table, tmp_path / "out.xlsx", NEW)
    assert (tmp_path / "out.csv").read_text() == "id,gap\n'=1+1,-1.0\n"
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").active["A2"].data_type == "s"
    assert read_table(tmp_path / "out.csv").columns["id"] == ["=1+1"]


def test_typed_values():
    assert [finite(text, "it") for text in ("-2,5", "2.534", " 1e-3")] == [-2.5, 2.534, 0.001]
    for bad in ("2,534", "nan", "1e999", "1_0", "two", None, float("inf"), 1e200):
        with pytest.raises(InputError):
            finite(bad, "it")


@pytest.mark.parametrize("header", ["", "crystal;Gap (eV)\n", "My labels\n\n"])
def test_id_prop_needs_no_header_and_loses_no_row(tmp_path, header):
    (tmp_path / "id_prop.csv").write_text(header + "007;n/a\n1e3;2,5\nNaN;0\n")
    table = read_table(tmp_path / "id_prop.csv")
    assert table.text(next(iter(table.columns))) == ["007", "1e3", "NaN"]
