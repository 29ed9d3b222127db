import sys
from pathlib import Path

import pytest

from matexplore import Campaign, MatexploreError, Maximize, Minimize, Program

LOG = 'echo "$2" >> "$HERE/log"'
LICENSED = f'{LOG}; [ -e "$HERE/down" ] && {{ echo "no licence" >&2; exit 1; }}; echo "$2"'


def values(campaign):
    table = campaign.observations()
    return dict(zip(table["id"], table["value"], strict=True))


def test_jobs_with_a_scratch_file_each_get_their_own_value(script, line):
    program = Program(script('echo "$2" > result; sleep 0.3; cat result'))
    made = line().run(program, trials=4, batch=4, jobs=4)
    assert made["value"].tolist() == made["id"].astype(float).tolist()


def test_files_in_the_command_are_found_from_the_runs_folder(script, line):
    Path("factor").write_text("3")
    script('echo $(( $(cat "${1#--factor=}") * $3 ))', name="my script")
    made = line().run(Program(r"bash my\ script --factor=factor"), trials=1)
    assert made["value"][0] == 3 * int(made["id"][0])


def test_a_windows_path_survives():
    words = Program(r'sh C:\work\measure.py "\\server\my share\x"').command
    assert words[1:] == (r"C:\work\measure.py", r"\\server\my share\x")


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_program_that_always_fails_teaches_nothing_and_is_tried_again(script, line, logged, jobs):
    campaign = line()
    program = Program(script(LICENSED))
    Path("down").touch()
    with pytest.raises(MatexploreError, match="no licence"):
        campaign.run(program, trials=12, jobs=jobs)
    crashed = logged()
    assert 5 <= len(crashed) < 5 + jobs and campaign.observations().empty
    Path("down").unlink()
    assert len(campaign.run(program, trials=12, jobs=jobs)) == 12
    assert set(crashed) <= set(values(campaign)) and not campaign.status()["pending"]


def test_an_oracle_that_breaks_midway_loses_no_trial(line):
    campaign = line()
    calls = []

    def oracle(candidate):
        calls.append(candidate.id)
        if 4 < len(calls) <= 10:
            raise RuntimeError("no licence")
        return int(candidate.id)

    with pytest.raises(MatexploreError, match=r"5 runs in a row.*gone well before.*no licence"):
        campaign.run(oracle, trials=12)
    assert list(values(campaign)) == calls[:4] and calls[9] == calls[3]
    made = campaign.run(oracle, trials=12)
    assert made["value"].count() == len(made) == 12 and calls[10:15] == calls[4:9]


def test_crashes_that_are_the_candidates_own_do_not_stop_the_loop(line):
    campaign = line()
    campaign.record({"1": 1.0})
    made = campaign.run(lambda candidate: 1 / (candidate.id == "1"), trials=12)
    assert made["status"].tolist() == ["failed"] * 12 and made["id"].nunique() == 12


def test_a_short_loop_and_a_mended_script_leave_no_failures(script, line):
    campaign = line()
    with pytest.raises(MatexploreError, match="3 runs in a row"):
        campaign.run(Program(script("exit 1")), trials=3)
    assert len(campaign.run(Program(script("echo failed")), trials=4)) == 4
    campaign.run(Program(script("echo 1")), trials=2)
    assert campaign.observations()["status"].tolist() == ["measured"] * 2


def test_a_changed_program_is_noticed_but_not_its_log_or_its_place(script, line):
    campaign = line()
    log = Path("log").absolute()  # which the first run creates
    body = 'echo x >> "$1"; echo 1'
    campaign.run(Program(f"{script(body)} {log}"), trials=2)
    campaign.run(Program(f"{script(body, name='copy.sh')} {log}"), trials=1)
    changed = Program(f"{script(body + '.5')} {log}")
    with pytest.raises(MatexploreError, match="has changed"):
        campaign.run(changed, trials=1)
    campaign.run(changed, trials=1, allow_changed=True)
    campaign.run(changed, trials=1)
    assert list(values(campaign).values()) == [1, 1, 1, 1.5, 1.5]


def test_a_program_that_is_edited_under_a_running_loop_stops_it(script, line):
    campaign = line()
    Path("m.py").write_text("open(__file__, 'a').write('print(2)\\n'); print(1)\n")
    with pytest.raises(MatexploreError, match="has changed"):
        campaign.run(Program([sys.executable, "m.py"]), trials=3)
    assert list(values(campaign).values()) == [1]


def test_each_of_several_outcomes_is_asked_for(script, line):
    campaign = line({"a": Maximize(), "b": Minimize()}, limits=["c < 100"])
    body = 'case $3 in a) echo "$2";; b) echo "{\\"b\\": -$2, \\"c\\": 7}";; *) exit 1;; esac'
    made = campaign.run(Program(script(body)), trials=3).pivot(index="id", columns="property")
    expected = [[int(name), -int(name), 7] for name in made.index]
    assert made["value"].to_numpy().tolist() == expected


def test_one_number_is_not_stored_as_every_outcome(script, line, caplog):
    campaign = line({"a": Maximize(), "b": Minimize()})
    with pytest.raises(MatexploreError, match="for 'b' too"):
        campaign.run(Program(script('echo "$2.2"')), trials=3)
    assert len(campaign.run(lambda candidate: {"a": 1.0}, trials=2)) == 2
    assert caplog.text.count("gave nothing for 'b'") == 1


def test_a_crash_on_the_second_outcome_keeps_the_first(script, line):
    campaign = line({"a": Maximize(), "b": Minimize()})
    made = campaign.run(Program(script("[ $3 = a ] && echo 4.5")), trials=1)
    assert made[["property", "status"]].to_numpy().tolist() == [["a", "measured"], ["b", "failed"]]


def test_an_answer_may_repeat_the_id_and_the_settings(line):
    campaign = line({"y": Maximize()})
    made = campaign.run(lambda one: {"y": 1.0, "id": one.id, "z": 2.0, **one.settings}, trials=3)
    assert set(made["property"]) == {"y", "z"} and "T" in campaign.suggest(1)


def test_an_oracle_that_breaks_in_the_last_trials_is_noticed(line):
    campaign = line()
    answers = [1.0] * 4
    with pytest.raises(MatexploreError, match="3 runs in a row"):
        campaign.run(lambda candidate: answers.pop(), trials=7)
    assert campaign.run(lambda candidate: 2.0, trials=7)["value"].tolist() == [1] * 4 + [2] * 3


def test_a_second_loop_is_refused_and_a_persons_suggestions_stay(line):
    campaign = line()
    mine = set(campaign.suggest(3)["id"])

    def oracle(candidate):
        with pytest.raises(MatexploreError, match="another loop"):
            Campaign.open(campaign.path).run(oracle, trials=1)
        return 1.0

    made = campaign.run(oracle, trials=4)
    assert made["value"].count() == 4 and not mine & set(made["id"])
    assert {entry["id"] for entry in campaign.status()["pending"]} == mine


def test_a_slow_run_does_not_hold_up_the_other_slots(script, line):
    wait = 'until [ $(wc -l < "$HERE/log") -ge 6 ]; do sleep 0.05; done'
    program = Program(script(f'{LOG}; mkdir "$HERE/first" && {wait}; echo 1'), timeout=60)
    assert line().run(program, trials=6, batch=2, jobs=2)["value"].count() == 6


def test_workers_that_join_later_are_used_and_a_lost_scheduler_is_one_line(
    script, line, logged, soon
):
    from concurrent.futures import ThreadPoolExecutor

    import psutil

    from matexplore import workers

    program = Program(script('echo $$ >> "$HERE/log"; exec sleep 100'))
    campaign = line()
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    local = pytest.importorskip("distributed").LocalCluster
    with ThreadPoolExecutor() as thread, local(n_workers=0, threads_per_worker=3, **options) as own:

        def loop():
            with workers(scheduler=own.scheduler_address):
                campaign.run(program, trials=8, jobs=None)

        ending = thread.submit(loop)
        assert soon(lambda: campaign.status()["pending"])
        own.scale(1)
        assert soon(lambda: len(logged()) == 3)
        own.sync(own.scheduler.close)
        with pytest.raises(MatexploreError, match=r"^the cluster failed [^\n]*$"):
            ending.result()
        assert soon(lambda: not any(psutil.pid_exists(int(pid)) for pid in logged()))
    assert campaign.observations().empty
