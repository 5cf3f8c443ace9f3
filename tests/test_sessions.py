import functools
import http.server
import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckgc import UserError
from ckgc.data import catalogue
from ckgc.data.dataset import SPLITS
from ckgc.data.load import extend, load
from ckgc.data.settings import DataSettings
from tests.support import ckgc_json, graph, named_facts, refusal, small_demo


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, facts in files.items():
        (folder / name.replace("_", ".")).write_text(
            "".join("\t".join(fact.split()) + "\n" for fact in facts.split(","))
        )
    return folder


def test_sessions_sort_by_number_and_the_vocabulary_only_grows(tmp_path):
    for number in range(11):
        write(tmp_path / str(number), train_txt=f"hub r z{10 - number:02}")
    data = load(tmp_path, DataSettings())
    assert data.entities.ids == ["hub", *(f"z{10 - number:02}" for number in range(11))]
    assert [session.entities for session in data.sessions] == list(range(2, 13))


def test_a_gap_or_a_missing_file_is_an_error(tmp_path):
    write(tmp_path / "0", train_txt="a r b", dev_tsv="a r c", test_txt="b r c")
    write(tmp_path / "2", train_txt="a r d")
    assert "expected the session folder 1" in refusal("data", "inspect", tmp_path)
    (tmp_path / "2").rename(tmp_path / "1")
    assert "1 has no valid file" in refusal("data", "inspect", tmp_path)


def test_inspect_counts_what_is_left_and_says_what_was_dropped(tmp_path):
    write(tmp_path / "0", train_txt="a r b, a r b, b r c", valid_txt="a r b, a r c", test_txt="a r c, c r x, c r a")
    write(tmp_path / "1", train_txt="b r c, c r a, c s d", valid_txt="d s a", test_txt="d s b")
    result = ckgc_json("data", "inspect", tmp_path)
    assert result["sessions"] == [
        {"entities": 4, "relations": 1, "train": 2, "valid": 1, "test": 2},
        {"entities": 5, "relations": 2, "train": 2, "valid": 1, "test": 1},
    ]
    notes = " ".join(result["notes"])
    for part in (
        "1 duplicate train",
        "1 valid facts that overlap",
        "1 entities were never trained",
        "1 test facts overlap a later",
        "5 of 5",
    ):
        assert part in notes


FACTS = st.sets(st.tuples(st.sampled_from("abcd"), st.sampled_from("rs"), st.sampled_from("abcd")), min_size=1)


@given(st.lists(st.fixed_dictionaries(dict.fromkeys(SPLITS, FACTS)), min_size=1, max_size=9))
def test_overlaps_between_many_sessions_are_dropped_as_with_plain_sets(sessions):
    data = graph(*({split: ",".join(map(" ".join, facts)) for split, facts in each.items()} for each in sessions))

    def named(facts):
        return {(data.entities.ids[h], data.relations.ids[r], data.entities.ids[t]) for h, r, t in facts}

    def union(some, splits):
        return {fact for each in some for split in splits for fact in each[split]}

    for number, given_facts in enumerate(sessions):
        for position, split in enumerate(SPLITS):
            outranking = union(sessions[:number], SPLITS[: position + 1]) | union([given_facts], SPLITS[:position])
            assert named(data.sessions[number].facts(split)) == given_facts[split] - outranking
        test, valid = (named(data.sessions[number].facts(split)) for split in ("test", "valid"))
        assert named(data.held_out("test", number)) == test - union(sessions, ("train", "valid"))
        halves = named(data.held_out("fit", number)) | named(data.held_out("valid", number))
        assert halves == valid - union(sessions, ["train"])


def test_a_test_fact_that_is_trained_on_later_is_no_longer_evaluated():
    data = graph({"train": "a r b", "test": "b r a, a r a"}, {"train": "b r a"})
    assert len(data.first(1).held_out("test", 0)) == 2
    assert data.held_out("test", 0).tolist() == [[0, 0, 0]]


def test_the_halves_of_the_validation_facts_do_not_overlap(demo):
    fit, valid = ({tuple(fact) for fact in demo.held_out(part, 0)} for part in ("fit", "valid"))
    assert not fit & valid
    assert fit | valid == {tuple(fact) for fact in demo.sessions[0].valid}


def frame(facts):
    return pd.DataFrame(sorted(facts), columns=["head", "relation", "tail"])


def test_holding_out_ignores_the_order_of_rows_and_leaves_every_entity_a_fact(demo):
    rows = frame(named_facts(demo.first(1)))
    data = load(rows, DataSettings())
    assert data.fingerprint == load(rows[::-1], DataSettings()).fingerprint
    assert [len(data.sessions[0].facts(split)) for split in ("train", "valid", "test")] == [400, 50, 50]
    assert len(np.unique(data.sessions[0].train[:, ::2])) == len(data.entities)
    assert "held out" in data.notes[0]
    assert len(load(rows, DataSettings(holdout=0)).sessions[0].train) == 500


def test_of_a_whole_dump_only_the_new_facts_make_the_session(demo):
    old, dump = named_facts(demo.first(1)), named_facts(demo.first(2))
    start = load(frame(old), DataSettings())
    assert (
        extend(start, frame(dump), DataSettings()).fingerprint
        == extend(start, frame(dump - old), DataSettings()).fingerprint
    )


def test_the_demo_is_seeded_sized_and_shifts():
    data = small_demo("demo:entities=400,facts=3000,sessions=4")
    assert data.fingerprint == small_demo("demo:entities=400,facts=3000,sessions=4").fingerprint
    assert data.fingerprint != small_demo("demo:entities=400,facts=3000,sessions=4,seed=1").fingerprint
    assert (len(data.sessions), len(named_facts(data))) == (4, 3000)
    assert len(set(data.entities.names)) == len(data.entities)
    knows = [np.mean(session.train[:, 1] == data.relations.ids.index("knows")) for session in data.sessions]
    assert knows[-1] > 2 * knows[0]


def timed_file(path, times):
    path.write_text(
        "head,relation,tail,date\n" + "".join(f'e{i},r,e{i + 1},"{time}"\n' for i, time in enumerate(times))
    )
    return path


@pytest.mark.parametrize(
    "times",
    [
        ["2024-03-01", "2024-01-13", "2024-02-05T10:00:00+01:00", "2024-01-02"],
        ["01/03/2024", "13/01/2024", "5.2.2024", "02/01/2024"],
        ["3/1/24", "1/13/24", "2/5/24 10:00 AM", "1/2/24"],
        ["1 March 2024", "Jan 13, 2024", "05-Feb-2024", "2024/01/02"],
        ["20240301", "20240113", "20240205", "20240102"],
        ["1709290000", "1705140000", "1707120000", "1704190000"],
    ],
)
def test_every_spelling_of_the_times_gives_the_same_months(tmp_path, times):
    ckgc_json("data", "split", timed_file(tmp_path / "a.csv", times), "--out", tmp_path / "out", "--every", "month")
    found = [(tmp_path / "out" / str(number) / "train.txt").read_text() for number in range(3)]
    assert found == ["e1\tr\te2\ne3\tr\te4\n", "e2\tr\te3\n", "e0\tr\te1\n"]


def test_day_or_month_first_is_not_guessed(tmp_path):
    file = timed_file(tmp_path / "a.csv", ["01/01/2024", "01/03/2024", "02/01/2024"])
    assert "line 3: '01/03/2024' could have the day or the month first" in refusal(
        "data", "split", file, "--out", tmp_path / "o"
    )
    result = ckgc_json("data", "split", file, "--out", tmp_path / "o", "--every", "month", "--date-format", "%d/%m/%Y")
    assert [session["train"] for session in result["sessions"]] == [2, 1]
    assert "line 3: 'soon' is not a time" in refusal(
        "data", "split", timed_file(file, ["2024-01-01", "soon"]), "--out", tmp_path / "p"
    )


@pytest.mark.parametrize("by", ["entity", "relation", "fact"])
def test_splitting_by_growth_loses_nothing(tmp_path, demo, by):
    facts = named_facts(demo) | {('"Heroes"', "knows", 'a "b", c')}
    frame(facts).to_csv(tmp_path / "all.csv", index=False)
    ckgc_json("data", "split", tmp_path / "all.csv", "--out", tmp_path / "out", "--by", by, "--sessions", 3)
    data = load(tmp_path / "out", DataSettings())
    assert named_facts(data) == facts
    for before, session in zip(data.sessions, data.sessions[1:], strict=False):
        if by == "relation":
            assert session.train[:, 1].min() >= before.relations
        if by == "entity":
            assert session.entities > before.entities
        if by == "fact":
            assert abs(len(session.train) - len(before.train)) <= 2


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A local server with one benchmark."""
    served = write(tmp_path / "served" / "toy", train_txt="a r b, b r c", valid_txt="a r c", test_txt="c r a")
    entry = {"credit": "The test suite", "sessions": 1, "facts": "toy", "names": {}}
    monkeypatch.setitem(catalogue.benchmarks(), "Toy", entry | {"sha256": catalogue.checksum(served, entry)})
    server = http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(http.server.SimpleHTTPRequestHandler, directory=served.parent)
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("CKGC_MIRROR", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("CKGC_CACHE", str(tmp_path / "cache"))
    yield served
    server.shutdown()


def test_a_benchmark_downloads_once_and_its_name_works_as_data(mirror):
    assert ckgc_json("data", "get", "toy")["credit"] == "The test suite"
    (mirror / "train.txt").unlink()
    assert ckgc_json("data", "inspect", "TOY")["sessions"][0]["train"] == 2
    assert [row["name"] for row in ckgc_json("data", "list") if row["cached"]] == ["Toy"]


def test_a_broken_download_leaves_nothing_behind(mirror):
    whole = (mirror / "train.txt").read_text()
    (mirror / "train.txt").write_text(whole[:-4])
    assert "does not match its checksum" in refusal("data", "get", "Toy")
    (mirror / "train.txt").unlink()
    assert "cannot be downloaded" in refusal("data", "get", "Toy")
    assert not catalogue.about("Toy")["cached"]
    (mirror / "train.txt").write_text(whole)
    assert ckgc_json("data", "get", "Toy")["cached"]


def test_an_unknown_name_gets_the_nearest_benchmark():
    with pytest.raises(UserError, match="Did you mean FB_CKGE"):
        load("fb-ckge", DataSettings())
