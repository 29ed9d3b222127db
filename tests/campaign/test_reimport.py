"""Sheets that grow, are edited or come again, and DataFrames."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from matexplore import Campaign, Maximize, Pool
from matexplore.errors import InputError


def new_campaign():
    return Campaign(Pool(range(60), [[n] for n in range(60)]), Maximize(), property_name="gap")


@pytest.fixture
def campaign():
    return new_campaign()


@pytest.fixture
def load(campaign, tmp_path):
    def call(rows, name="t.csv", **options):
        (tmp_path / name).write_text("id,gap\n" + rows.replace(" ", "\n"))
        return campaign.record_table(tmp_path / name, **options)

    return call


def held(campaign, *more):
    return sorted(
        campaign.observations()[["id", "value", *more]].itertuples(index=False, name=None)
    )


@pytest.mark.parametrize(
    ("treat_as", "expected"),
    [("corrections", [2.26, 2.42]), ("replicates", [2.26, 2260, 2.42, 2420])],
)
def test_a_sheet_whose_every_value_changed_is_not_doubled_unasked(
    campaign, load, treat_as, expected
):
    load("1,2260 2,2420")
    with pytest.raises(InputError, match=r"row 2: '1' was 2260 and is now 2.26; .*--as"):
        load("1,2.26 2,2.42")
    assert load("1,2.26 2,2.42", treat_as=treat_as) == (2, 0)
    assert load("1,2.26 2,2.42") == (0, 2)
    assert [value for _, value in held(campaign)] == expected


def test_a_row_that_loses_its_note_is_still_the_same_row(campaign, load, tmp_path):
    (tmp_path / "t.csv").write_text("id,gap,note\n1,2.26,film\n")
    campaign.record_table(tmp_path / "t.csv")
    assert load("1,2.26") == (0, 1)


ROWS = st.lists(st.tuples(st.sampled_from("123"), st.integers(0, 3)), min_size=1, max_size=6)


@given(ROWS, st.data())
def test_a_campaign_follows_the_corrections_in_its_sheet(tmp_path_factory, rows, data):
    campaign = new_campaign()
    path = tmp_path_factory.mktemp("sheet") / "t.csv"
    edited = [(name, data.draw(st.integers(0, 5))) for name, _ in rows] + data.draw(ROWS)
    for sheet in (rows, data.draw(st.permutations(edited))):
        pd.DataFrame(sheet, columns=["id", "gap"]).to_csv(path, index=False)
        campaign.record_table(path, treat_as="corrections")
        assert held(campaign) == sorted(sheet)


def test_another_sheet_may_repeat_a_result(campaign, load, caplog):
    load("1,2.26 2,failed", "january.csv")
    campaign.reserve("2")
    assert load("1,2.26 2,failed", "february.csv") == (0, 2)
    assert "'2' stays pending" in caplog.text
    for expected in [(2, 0), (0, 2)]:
        assert load("1,2.26 2,failed", "february.csv", treat_as="replicates") == expected
    assert campaign.status()["n_pending"] == 0


def test_a_value_under_the_wrong_id_is_named_and_can_be_retracted(campaign, load, caplog, tmp_path):
    load("1,2.26 2,2.4")
    load("11,2.26 2,2.4")
    assert "no longer holds '1' = 2.26" in caplog.text
    campaign.record({1: 9})
    campaign.retract("1", "2,26")
    assert held(campaign) == [("1", 9), ("11", 2.26), ("2", 2.4)]
    with pytest.raises(InputError, match="no such result"):
        campaign.retract("1", 2.26)
    history = campaign.observations(history=True)
    assert history["status"][0] == "retracted"
    history.to_csv(tmp_path / "history.csv")
    (copy := new_campaign()).record_table(tmp_path / "history.csv")
    assert held(copy) == held(campaign)


def test_a_correction_finds_the_value_and_keeps_its_sd_and_note(campaign):
    campaign.record({1: 226}, sd=0.02, note="film")
    campaign.record({1: "failed"})
    campaign.record({1: 2.26}, correct=True)
    assert list(campaign.observations().iloc[-1][["value", "sd", "note"]]) == [2.26, 0.02, "film"]
    assert campaign.status()["best"] == {"id": "1", "value": 2.26}


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"ID": [41, 17], "Gap": [1e-5, 2], "sd": [0.1, 0.2]}),
        pd.DataFrame({"gap": [1e-5, 2], "gap_sd": [0.1, 0.2], "name": "x"}, index=["41", "17"]),
        pd.DataFrame(
            {"gap": [1e-5, None, 2], "sd": [0.1, None, 0.2]}, pd.Index([41, 3, 17], name="n")
        ),
    ],
)
def test_a_dataframe_is_read_like_a_table(campaign, frame):
    campaign.record(frame)
    assert held(campaign, "sd") == [("17", 2, 0.2), ("41", 1e-5, 0.1)]
    (copy := new_campaign()).record(campaign.observations())
    assert held(copy, "sd") == held(campaign, "sd")
    assert campaign.status()["properties"] == ["gap"]


def test_row_numbers_are_no_ids_and_predictions_are_no_results(campaign):
    with pytest.raises(InputError, match="has no id"):
        campaign.record(pd.DataFrame({"oven": [41, 17], "gap": [1, 2]}))
    campaign.record(pd.DataFrame({"id": ["5"], "mean": 1.0, "sd": 0.5, "gap": 2.0}))
    assert held(campaign) == [("5", 2)] and campaign.observations()["sd"].isna().all()


def test_error_bars_go_by_id_or_by_property(campaign):
    campaign.record({1: 1.0, 2: 2.0}, sd={1: 0.1, 2: 0.2})
    campaign.record({3: 3.0}, sd={"Gap": 0.3})
    assert list(campaign.observations()["sd"]) == [0.1, 0.2, 0.3]
    with pytest.raises(InputError, match="'gapp' fits no id or property"):
        campaign.record({4: 4.0}, sd={"gapp": 0.3})


@pytest.fixture
def described(campaign, tmp_path):
    def call(name, *rows, **options):
        (tmp_path / name).write_text("\n".join(["id,gap,date,note", *rows]))
        return campaign.record_table(tmp_path / name, **options)

    return call


@pytest.mark.parametrize("later", ["2024-04-01,left", "2024-03-01,right", ",right"])
@pytest.mark.parametrize("treat_as", [None, "replicates"])
def test_equal_values_of_another_day_or_note_are_replicates(campaign, described, later, treat_as):
    described("march.csv", "1,2.3,2024-03-01,left", "2,1.1,2024-03-01,left")
    for expected in [(2, 0), (0, 2)]:
        assert (
            described("april.csv", f"1,2.3,{later}", f"2,1.1,{later}", treat_as=treat_as)
            == expected
        )
    assert len(campaign.observations()) == len(campaign.observations(history=True)) == 4


def test_a_new_value_on_a_new_day_is_no_correction(campaign, described):
    described("log.csv", "1,2.3,2024-03-01,")
    assert described("log.csv", "1,2.4,2024-04-01,") == (1, 0)
    assert held(campaign, "date") == [("1", 2.3, "2024-03-01"), ("1", 2.4, "2024-04-01")]


def test_a_growing_sheet_may_be_saved_with_other_dates_renamed_and_mended(campaign, described):
    described("log.csv", "1,2.3,2024-03-01,", "2,1.1,2024-03-13,")
    rows = ["1,2.3,01.03.2024,", "2,1.1,13.03.2024,", "1,2.3,20.03.2024,"]
    assert described("log.csv", *rows) == (1, 2)
    assert described("copy.csv", *rows, "3,5,,") == (1, 3)
    assert described("log.csv", *rows[1:], "1,2.3,02.03.2024,") == (1, 2)
    with pytest.raises(InputError, match="another date, note or sd"):
        described("other.csv", rows[1], "3,5,,thin")
    assert len(campaign.observations()) == 4


def test_replicates_keeps_every_row_of_another_sheet(campaign, load):
    load("1,2.3 2,1.1", "march.csv")
    assert load("1,2.3 2,1.2", "april.csv", treat_as="replicates") == (2, 0)
    assert load("1,2.3 2,1.2 3,1", "april.csv", treat_as="replicates") == (1, 2)


def test_the_worksheets_of_one_workbook_are_different_sheets(campaign, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "lab.xlsx") as book:
        for title, value in [("Mar", 1), ("Apr", 2)]:
            pd.DataFrame({"id": [7], "gap": value}).to_excel(book, sheet_name=title, index=False)
    assert [campaign.record_table(path, sheet=s)[0] for s in (None, "Apr", "Mar")] == [1, 1, 0]


def test_namesakes_in_two_folders_are_two_sheets_of_replicates(campaign, load, tmp_path):
    for month in ("jan", "feb"):
        (tmp_path / month).mkdir()
        assert load("1,2.3", f"{month}/results.csv", treat_as="replicates") == (1, 0)


def test_an_undated_result_takes_the_first_date_that_a_sheet_gives_it(campaign, described):
    campaign.record({1: 2.3})
    assert described("march.csv", "1,2.3,2024-03-01,") == (0, 1)
    assert described("april.csv", "1,2.3,2024-04-01,") == (1, 0)
    assert held(campaign, "date") == [("1", 2.3, "2024-03-01"), ("1", 2.3, "2024-04-01")]
