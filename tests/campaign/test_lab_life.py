from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from matexplore import Campaign, Maximize, Minimize, Pool, Target, Window
from matexplore.errors import InputError, PoolExhaustedError
from matexplore.pool.conditions import Condition

FORMULAS = ["PbS", "CdTe", "GaP", "Ca3(PO4)2", "CuSO4·5H2O", "Fe₂O₃", "PBr3", "CoO", "CO2"]


def everything(campaign):
    return set(campaign.suggest(len(campaign.pool))["id"])


@pytest.fixture
def density(pool):
    return dict(zip(pool.ids, (5 + 2 * pool.features[:, 2]).tolist(), strict=True))


@pytest.fixture
def shop():
    columns = {"Cost": [10, 20, 100, None, 5, 300, 7, 8, 9], "phase": ["Cubic", "hex", None] * 3}
    return Campaign(Pool(FORMULAS, np.eye(9), columns=columns), Target(1), "random")


def test_a_failed_run_may_come_again_and_an_impossible_one_never(shop):
    everything(shop)
    shop.record({"PbS": "failed", "GaP": "Cannot be made"})
    assert [shop.status()[f"n_{key}"] for key in ("failed", "impossible", "measured")] == [1, 1, 0]
    assert everything(shop) == {"PbS"}
    with pytest.raises(PoolExhaustedError):
        shop.suggest()
    shop.record({"GaP": "failed"}, correct=True)
    assert everything(shop) == {"GaP"}


@pytest.mark.parametrize(
    ("filters", "left_out"),
    [
        ({"exclude": "pb, CD"}, {"PbS", "CdTe"}),
        ({"exclude": ["P"]}, {"GaP", "Ca3(PO4)2", "PBr3"}),
        ({"require": "O", "exclude": "C H"}, {"PbS", "CdTe", "GaP", "PBr3", "CO2", "CuSO4·5H2O"}),
        ({"where": "cost<100"}, {"GaP", "Ca3(PO4)2", "Fe₂O₃"}),
        ({"where": ["100 >= cost > 7", "x1 = 0"]}, {"PbS", *FORMULAS[3:7]}),
        ({"where": "phase != cubic"}, set(FORMULAS[::3])),
    ],
)
def test_filters(shop, filters, left_out):
    assert shop.filter(**filters) == 9 - len(left_out)
    assert everything(shop) == set(FORMULAS) - left_out
    shop.filter(clear=True)
    assert everything(shop) == left_out


@pytest.mark.parametrize(
    ("filters", "cause"),
    [
        ({"exclude": "lead"}, "no element"),
        ({"where": "price < 5"}, "no column 'price'"),
        ({"where": "cost"}, "no condition"),
        ({"where": "1 < cost > 2"}, "no condition"),
        ({"where": "cost < cheap"}, "no column 'cheap'"),
        ({"where": "phase < 3"}, "finite number"),
        ({"where": "cost < 0"}, "no candidate passes"),
    ],
)
def test_a_bad_filter_is_refused_and_not_kept(shop, filters, cause):
    with pytest.raises(InputError, match=cause):
        shop.filter(**filters)
    assert everything(shop) == set(FORMULAS)


def test_sample_labels_are_not_taken_for_formulas():
    campaign = Campaign(Pool([f"S{number}" for number in range(9)], np.eye(9)), Target(1))
    with pytest.raises(InputError, match="column called formula"):
        campaign.filter(exclude="Pb")


@given(*[st.integers(-3, 3)] * 3, st.sampled_from(["<", "<=", ">", ">="]))
def test_a_condition_means_what_python_means(x, a, b, sign):
    for text in (f"x {sign} {a}", f"{a}{sign}x", f"{a} {sign} x {sign} {b}"):
        try:
            found = Condition.parse(text).holds(float(x))
        except InputError:  # an empty range
            found = False
        assert found == eval(text)


def test_a_new_goal_keeps_the_data_and_reaches_other_handles(pool, known, tmp_path):
    changed = Campaign(pool, Target(3), path=tmp_path / "c.db")
    fresh = Campaign(pool, Minimize())
    for campaign in (changed, fresh):
        campaign.record(known)
    Campaign.open(changed.path).set_goal(Minimize())
    assert changed.suggest(3).equals(fresh.suggest(3))


def test_the_goal_can_move_to_another_property_and_back(pool, known, density):
    campaign = Campaign(pool, Target(3), property_name="gap")
    campaign.record(known)
    campaign.record({name: {"Density": density[name]} for name in pool.ids[6:30]})
    campaign.set_goal(Maximize(), property_name="density")
    assert campaign.status()["n_measured"] == 24
    (name,) = campaign.suggest()["id"]
    assert density[name] > np.quantile(list(density.values()), 0.95)
    campaign.set_goal(property_name="gap")
    assert (campaign.status()["n_measured"], len(campaign.observations())) == (12, 36)


def test_unnamed_values_are_never_given_another_propertys_name(pool, known):
    campaign = Campaign(pool, Target(3))
    campaign.record(known)
    with pytest.raises(InputError, match="no name yet"):
        campaign.set_goal(Minimize(), property_name="density")
    with pytest.raises(InputError, match="no name yet"):
        campaign.record({"c50": {"density": 1}})
    campaign.set_goal(property_name="gap")
    assert set(campaign.observations()["property"]) == {"gap"}


def test_limits_steer_though_half_their_values_are_missing(pool, answers, density):
    campaign = Campaign(pool, Maximize(), property_name="gap", limits="density > 6")
    table = pd.DataFrame({"gap": answers, "density": density})[:24]
    table.iloc[::2, 1] = np.nan
    campaign.record(table)
    for _ in range(6):
        (name,) = campaign.suggest()["id"]
        campaign.record({name: {"gap": answers[name], "density": density[name]}})
    best = max((name for name in pool.ids if density[name] > 6), key=answers.get)
    assert campaign.status()["best"]["id"] == best != max(answers, key=answers.get)


def test_a_window_on_each_property_keeps_finding_members(pool, answers, density):
    members = {n for n in pool.ids if 2.5 < answers[n] < 3.5 and 4 < density[n] < 6}
    campaign = Campaign(pool, Window(2.5, 3.5), property_name="gap", limits="4 < density < 6")
    results = {name: {"gap": answers[name], "density": density[name]} for name in pool.ids}
    campaign.record({name: results[name] for name in sorted(results.keys() - members)[:15]})
    for _ in range(4):
        campaign.record({name: results[name] for name in campaign.suggest(2)["id"]})
    found = campaign.status()["in_window"]
    assert len(members) < 25 and len(members.intersection(found)) == len(found) >= 7


def test_a_narrow_window_far_from_all_data_still_steers(pool, answers):
    ordered = sorted(answers, key=answers.get)
    campaign = Campaign(pool, Window(answers[ordered[-3]], answers[ordered[-3]] + 1e-7))
    campaign.record({name: answers[name] for name in ordered[:60:3]})
    assert campaign.suggest()["id"][0] in ordered[-12:]


def test_a_suggestion_stays_pending_until_the_goals_property_comes(pool):
    campaign = Campaign(pool, Target(3), property_name="gap", limits="density < 5")
    first, second = campaign.suggest(2)["id"]
    campaign.record({first: {"density": 1}, second: {"gap": 1}, "c7": {"density": 9}})
    assert [entry["id"] for entry in campaign.status()["pending"]] == [first]
    assert everything(campaign) == set(pool.ids) - {first, second, "c7"}


def test_a_sheet_of_several_properties_and_its_export_agree(pool, tmp_path):
    sheet = tmp_path / "sheet.csv"
    exported = tmp_path / "export.csv"
    sheet.write_text(
        "ID;Gap;gap_sd;Density;Status;Note;oven\nc1;1,5;0,1;4;done;;2\nc2;;;5;;;2\n"
        "c3;9;;;FAILED;cracked;2\nc4;impossible;;;;;2\nc5;;;;planned;;2\n"
    )
    first, second = (Campaign(pool, Target(3), property_name="gap") for _ in range(2))
    assert first.record_table(sheet, properties=["density"]) == (5, 0)
    assert first.record_table(sheet) == (0, 5)
    table = first.observations().drop(columns="time")
    assert table.fillna("").to_numpy().tolist() == [
        ["c1", "gap", 1.5, 0.1, "measured", ""],
        ["c1", "density", 4, "", "measured", ""],
        ["c2", "density", 5, "", "measured", ""],
        ["c3", "gap", "", "", "failed", "cracked (Gap: 9)"],
        ["c4", "gap", "", "", "impossible", ""],
    ]
    first.observations().to_csv(exported, index=False)
    assert first.record_table(exported) == (0, 5)
    second.record_table(exported, properties=["density"])
    assert second.observations().drop(columns="time").equals(table)


def test_a_note_added_to_a_known_sheet_amends_its_row(pool, tmp_path):
    campaign = Campaign(pool, Target(3))
    sheet = tmp_path / "sheet.csv"
    for note, expected in [("", (2, 0)), ("film", (1, 1)), ("film", (0, 2)), ("", (0, 2))]:
        sheet.write_text(f"id,gap,note\nc1,1,\nc2,2,{note}\n")
        assert campaign.record_table(sheet) == expected
    assert list(campaign.observations()["note"]) == ["", "film"]
    sheet.write_text("id,gap,note\nc2,2,second film\n")
    with pytest.raises(InputError, match="--as corrections, or --as replicates"):
        campaign.record_table(sheet)  # it may be the same row, or a namesake's
    campaign.record_table(sheet, treat_as="replicates")
    assert list(campaign.observations()["note"]) == ["", "film", "second film"]


def test_reserved_candidates_are_pending(shop):
    shop.reserve("GaP", "GaP", "PbS")
    assert everything(shop) == set(FORMULAS) - {"GaP", "PbS"}


def test_objects_print_as_tables_and_text_stays_text():
    campaign = Campaign(Pool(["<b>", "a\x1b[2J"], np.eye(2)), Target(1))
    campaign.suggest(2)
    for shown in (campaign, campaign.pool):
        assert "\x1b" not in repr(shown) and "<b>" in repr(shown)
        assert "<b>" not in shown._repr_html_() and "&lt;b&gt;</td>" in shown._repr_html_()


def test_pending_predictions_of_another_property_are_dropped(pool, known):
    campaign = Campaign(pool, Target(3), property_name="gap")
    campaign.record(known)
    with torch.inference_mode(), ThreadPoolExecutor(1) as other_thread:
        campaign.suggest()
        other_thread.submit(campaign.suggest).result()
    campaign.set_goal(Maximize())
    assert campaign.suggestions()["mean"].notna().all()
    campaign.set_goal(property_name="density")
    assert [entry["mean"] for entry in campaign.status()["pending"]] == [None, None]
