"""Nothing is lost or invented, however a table was saved."""

import zipfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from matexplore.errors import InputError
from matexplore.outputs import RECORD, Kind
from matexplore.schema.labels import read_labels
from matexplore.schema.results import sheet_of
from matexplore.tables import workbook
from matexplore.tables.dates import dates_differ
from matexplore.tables.names import names_an_id
from matexplore.tables.read import read_table
from matexplore.tables.write import write_table


@pytest.fixture
def saved(tmp_path):
    def call(text):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return tmp_path / "t.csv"

    return call


@pytest.fixture
def book(tmp_path):
    def call(hidden=(), **sheets):
        made = openpyxl.Workbook()
        made.remove(made.active)
        for title, rows in sheets.items():
            sheet = made.create_sheet(title)
            sheet.sheet_state = "hidden" if title in hidden else "visible"
            for row in [["id", "gap"], *rows] if rows else []:
                sheet.append(row)
        made.active = next(n for n, title in enumerate(sheets) if title not in hidden)
        made.save(tmp_path / "b.xlsx")
        return tmp_path / "b.xlsx"

    return call


@pytest.mark.parametrize(
    ("body", "row"),
    [
        ('a,1,"as grown\nb,2,annealed\nc,3,annealed\n', 2),
        ('a,1,x\nb,2,"\nc,3,"\nd,4,y\n', 3),
        ('a,1,"thin\nb,2,\nc,3,on a 2" wafer\n', 2),
        ('a,1,"thin\nb,2\n', 2),
        ('a,1,"thin\n' + "b,2,annealed\n" * 20_000, 2),
    ],
)
def test_a_stray_quote_is_located(saved, body, row):
    with pytest.raises(InputError, match=f"row {row}: a quotation mark"):
        read_table(saved("id,gap,note\n" + body))


def test_a_note_may_hold_line_breaks_commas_and_inch_marks(saved):
    table = read_table(saved('id,gap,note\na,1,"dried\nthen 300, 400, 500 K"\nb,2,2" wafer\n'))
    assert table.columns["note"] == ["dried\nthen 300, 400, 500 K", '2" wafer']


@given(st.lists(st.sampled_from(["", "x", '"', '"x', 'x"', '"x"']), min_size=2, max_size=6))
def test_quotes_never_cost_a_row(tmp_path_factory, notes):
    path = tmp_path_factory.mktemp("quotes") / "t.csv"
    path.write_text("id,gap,note\n" + "".join(f"c{n},{n},{x}\n" for n, x in enumerate(notes)))
    try:
        assert read_labels(path, "gap")[1] == {f"c{n}": n for n in range(len(notes))}
    except InputError as error:
        assert "quotation mark" in str(error)


@pytest.mark.parametrize(
    "text",
    [
        "id;gap\na;1.250\nb;980\n",
        "id;gap;x\na;1,250;0,5\nb;2,100;0,25\n",
        "id\tgap\na\t1.250\nb\t980\n",
        "id\tgap\tx\na\t1.250\t0,5\nb\t2.100\t0,25\n",
        'id,gap,note\na,"1,250","3,4"\nb,980,\n',
    ],
)
def test_only_a_columns_own_numbers_settle_its_decimal_mark(saved, text):
    with pytest.raises(InputError, match=r"row 2, column 'gap'.* decimals or thousands"):
        read_labels(saved(text), "gap")
    assert read_labels(saved(text.replace("250", "2500")), "gap")[1]["a"] == 1.25


@pytest.mark.parametrize(
    ("text", "value"),
    [("id;gap\na;1.250\nb;0,5\n", 1250), ('id,gap,note\na,1.250,"3,4"\nb,980,\n', 1.25)],
)
def test_a_mark_that_is_beyond_doubt_is_read(saved, text, value):
    assert read_labels(saved(text), "gap")[1]["a"] == value


def test_a_workbooks_numbers_are_exact_and_its_text_is_read_like_any(book):
    assert read_labels(book(s=[["a", 1.234], ["b", 980]]), "gap")[1] == {"a": 1.234, "b": 980}
    assert read_labels(book(s=[["a", "1.234"], ["b", "0,5"]]), "gap")[1] == {"a": 1234, "b": 0.5}
    with pytest.raises(InputError, match="decimals or thousands"):
        read_labels(book(s=[["a", "1.234"], ["b", "980"]]), "gap")
    with pytest.raises(InputError, match="mixes decimal marks"):
        read_labels(book(s=[["a", 1.234], ["b", "0,5"]]), "gap")


@pytest.mark.parametrize("mark", ["NaN", "nan", "n/a", "N/A", "#N/A", "NA", "--", "null"])
def test_marks_of_a_missing_value_are_empty_cells(saved, mark):
    assert read_labels(saved(f"id,gap\na,{mark}\nb,{mark}\nc,2\n"), None)[1] == {"c": 2}


@pytest.mark.parametrize(
    "text",
    [
        "T,t,yield\n°C,h,%\n400,1,0.5\n450,2,0.7\n",
        "T\tt\tyield\n°C\th\t\nset\t\tby NMR\n400\t1\t0.5\n450\t2\t0.7\n",
        "T,t,yield\n-,-,-\n400,1,0.5\n450,2,0.7\n",
        "Oven 2, week 3, by Ann\n\nT,t,yield\n400,1,0.5\n450,2,0.7\n",
        "Pressure,1\nOperator,Ann\nT,t,yield\n400,1,0.5\n450,2,0.7\nMean,,0.6\n",
        "Oven 2, left\nand so, on\nT;t;yield\n400;1;0,5\n450;2;0,7\n",
    ],
)
def test_titles_and_units_are_passed_over_in_a_table_without_ids(saved, text):
    table = read_table(saved(text))
    numbers = {name: table.numbers(name) for name in table.columns}
    assert numbers == {"T": [400, 450], "t": [1, 2], "yield": [0.5, 0.7]}


@pytest.mark.parametrize("first", ["a,failed", "a,n/a", "a,"])
def test_a_first_row_without_a_number_is_neither_units_nor_the_header(saved, first):
    assert read_table(saved(f"film,gap\n{first}\nb,2\n")).columns["film"] == ["a", "b"]


def test_units_under_an_id_column_are_passed_over_but_a_word_for_a_value_is_not(saved):
    assert read_labels(saved("id,gap\n,eV\na,1\n"), None)[1] == {"a": 1}
    with pytest.raises(InputError, match="'high' is not a finite number"):
        read_labels(saved("id,gap\na,high\nb,1\n"), None)


@pytest.mark.parametrize("status", ["rejected", "pending", "invalid", "0"])
def test_a_value_beside_an_unknown_status_is_refused(saved, status):
    with pytest.raises(InputError, match=f"row 3: .*{status}"):
        read_labels(saved(f"id,gap,status\na,1,OK\nb,9,{status}\n"), "gap")
    assert read_labels(saved(f"id,gap,status\na,1,Done.\nb,,{status}\n"), "gap")[1] == {"a": 1}


@pytest.mark.parametrize("status", ["failed run", "Failed.", "FAIL"])
def test_a_failure_is_known_by_its_first_word(saved, status):
    table = read_table(saved(f"id,gap,status\na,0,{status}\n"))
    (row,) = sheet_of(table, "id", "gap").measurements
    assert (row.status, row.value, row.note) == ("failed", None, "(gap: 0)")


def test_the_visible_worksheet_is_read_and_the_others_are_named(book, caplog):
    path = book(["old"], old=[["a", 99]], blank=[], Mar=[["a", 1]], Apr=[["b", 2]])
    assert read_labels(path, "gap")[1] == {"a": 1}
    assert "not 'old' (hidden), 'Apr'; --sheet" in caplog.text
    assert read_labels(read_table(path, "apr"), "gap")[1] == {"b": 2}
    with pytest.raises(InputError, match=r"no worksheet 'May' .* 'old', 'Mar', 'Apr'"):
        read_table(path, "May")


def test_a_formula_counts_by_its_stored_value_and_is_named_if_it_has_none(book, tmp_path):
    path = book(s=[["a", 1], ["b", "=1240/500"]])
    with pytest.raises(InputError, match="row 3, column 'gap': holds a formula with no stored"):
        read_labels(path, "gap")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as new:
        for name in old.namelist():
            content = old.read(name).replace(b"<v></v>", b"<v />")
            new.writestr(name, content.replace(b"<v />", b"<v>2.48</v>"))
    assert read_labels(tmp_path / "saved.xlsx", "gap")[1] == {"a": 1, "b": 2.48}


def test_a_workbook_keeps_control_characters_and_refuses_what_it_cannot_hold(tmp_path, monkeypatch):
    path = tmp_path / "out.xlsx"
    kind = Kind("a table")
    with pytest.raises(InputError, match="32,767 characters"):
        write_table(pd.DataFrame({"id": ["x" * 40_000]}), path, kind)
    write_table(pd.DataFrame({"id": ["a"], "note": ["one\vtwo"]}), path, kind)
    assert read_table(path).columns["note"] == ["one\vtwo"]
    monkeypatch.setattr(workbook, "MAX_ROWS", 3)
    with pytest.raises(InputError, match="holds 3 rows"):
        write_table(pd.DataFrame({"id": range(3)}), tmp_path / "long.xlsx", kind)
    assert {file.name for file in tmp_path.iterdir()} == {"out.xlsx", RECORD}


@given(st.dates(pd.Timestamp("1990").date(), pd.Timestamp("2060").date()), st.data())
def test_a_date_is_the_same_in_any_spelling_and_differs_from_the_next_day(day, data):
    forms = st.sampled_from(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%Y%m%d", "%d-%b-%Y"])
    first, second = (day.strftime(data.draw(forms)) for _ in range(2))
    assert not dates_differ(first, second)
    assert dates_differ(first, (day + pd.Timedelta(days=1)).strftime(data.draw(forms)))


def test_times_of_day_and_serial_numbers():
    assert dates_differ("2024-03-01 10:00", "2024-03-01 14:00")
    assert not dates_differ("2024-03-01 10:00:30", "3/1/2024")
    assert not dates_differ("45352", "2024-03-01")


def test_names_that_say_id():
    assert all(map(names_an_id, ["Sample ID", "sampleId", "run", "No.", "#", "exp_no", "S.No"]))
    assert not any(map(names_an_id, ["run time", "wave number", "NO", "acid", "n", "Z"]))


def test_a_merged_cell_counts_in_each_of_its_rows(tmp_path):
    made = openpyxl.Workbook()
    for row in [["solvent", "T"], [None, "K"], ["DMF", 100], [None, 120], [None, 140]]:
        made.active.append(row)
    for area in ("A1:A2", "A3:A4"):
        made.active.merge_cells(area)
    made.save(tmp_path / "b.xlsx")
    assert read_table(tmp_path / "b.xlsx").columns["solvent"] == ["DMF", "DMF", ""]


def test_a_word_in_the_first_row_of_values_does_not_make_that_the_header(saved):
    table = read_table(saved("metal,base,y\nPd,KOH,trace\nPd,CsF,1\nNi,KOH,2\n"))
    assert list(table.columns) == ["metal", "base", "y"]


def test_a_dataframes_numbers_keep_every_bit():
    values = [0.1 + 0.2, 1e-310, None, 1.25]
    table = read_table(pd.DataFrame({"id": [7.0, 8.0, 9.0, 10.0], "x": values}))
    assert (list(table.columns["id"]), table.numbers("x")) == (["7", "8", "9", "10"], values)
    with pytest.raises(InputError, match="row 2, column 'x': 'inf' is not a finite"):
        read_table(pd.DataFrame({"x": [1, float("inf")]})).numbers("x")
