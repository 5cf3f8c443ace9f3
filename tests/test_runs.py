import json
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from ckgc import Run, UserError, parts, train
from ckgc.run_folder import RunFolder
from tests.support import DEMO, QUICK, ckgc, ckgc_json, lora_settings, named_facts, refusal, same_parts, sets

FIGURES = ("test", "valid", "test_current", "matrix", "fwt", "bwt", "rtf", "protocol")


def figures(metrics):
    return {key: metrics[key] for key in FIGURES}


def learned(run):
    stored = parts.read_folder(run / "state" / str(json.loads((run / "metrics.json").read_text())["sessions"]))
    return {name: part for name, part in stored.items() if name != "about.json"}


@pytest.fixture(scope="module")
def whole(demo_folder, tmp_path_factory):
    return train(demo_folder, tmp_path_factory.mktemp("runs") / "whole", settings=QUICK)


@pytest.fixture
def started(demo_folder, tmp_path):
    return train(demo_folder, tmp_path / "started", settings=QUICK, sessions=2)


def test_train_prints_what_it_stores_and_evaluate_repeats_it(demo_folder, tmp_path, whole):
    printed = ckgc_json("train", demo_folder, "--out", tmp_path / "run", *sets(QUICK))
    assert printed == json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert printed["test"].keys() == {"mrr", "hits@1", "hits@3", "hits@10", "queries"}
    assert (printed["test"]["queries"], printed["protocol"]["uses_old_facts"]) == (300, False)
    assert printed["test"]["mrr"] == pytest.approx(np.mean(printed["matrix"][-1]))
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert figures(ckgc_json("evaluate", moved)) == figures(printed) == figures(whole.metrics)
    assert {file.suffix for file in moved.rglob("*.*")} == {".json", ".parquet", ".safetensors"}


def test_evaluate_takes_a_sample_but_no_setting_that_was_trained_with(whole):
    sampled = ckgc_json("evaluate", whole.path, "--set", "evaluation.max_queries=10")
    assert (sampled["test"]["queries"], sampled["protocol"]["max_queries"], sampled["bwt"]) == (30, 10, None)
    assert Run(whole.path).metrics == whole.metrics
    assert "retriever.dim cannot be changed" in refusal("evaluate", whole.path, "--set", "retriever.dim=8")


def test_a_run_can_be_trained_again_from_its_own_settings(demo_folder, tmp_path):
    first = train(demo_folder, tmp_path / "a", preset="transe-200", settings=QUICK, seed=7, sessions=1)
    assert figures(
        ckgc_json("train", demo_folder, "--config", first.path / "run.json", "--sessions", 1, "--out", tmp_path / "b")
    ) == figures(first.metrics)


def test_nothing_is_overwritten_unless_asked(started, tmp_path):
    assert "--overwrite" in refusal("train", DEMO, "--out", started.path)
    assert "is not a run" in refusal("train", DEMO, "--out", tmp_path, "--overwrite")
    assert "does not exist" in refusal("update", started.path, tmp_path / "nothing.txt")
    assert "loss is nan" in refusal(
        "train", DEMO, "--out", started.path, "--overwrite", *sets(QUICK | {"retriever.init_scale": 1e30})
    )
    assert Run(started.path).evaluate()["test"] == started.metrics["test"]
    assert (
        ckgc_json("train", DEMO, "--out", started.path, "--overwrite", "--sessions", 1, *sets(QUICK))["sessions"] == 1
    )
    assert os.listdir(tmp_path) == ["started"]


def test_a_damaged_run_and_a_newer_format_are_named(started):
    weights = started.path / "state/2/retriever/weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:100])
    assert "is damaged" in refusal("evaluate", started.path)
    weights.unlink()
    assert "weights.safetensors is missing" in refusal("evaluate", started.path)
    (started.path / "run.json").write_text('{"format": 99}')
    assert "Upgrade ckgc" in refusal("evaluate", started.path)


@pytest.mark.parametrize("method", ["paal", "si", "emr", "retrain", "graph", "lora"])
def test_updates_give_the_weights_and_figures_of_an_unbroken_run(demo_folder, tmp_path, tiny_lm, method):
    values = QUICK | {"lora": lora_settings(tiny_lm()), "graph": {"reranker.name": "graph"}}.get(
        method, {"strategy.name": method}
    )
    unbroken, run = (train(demo_folder, tmp_path / str(count), settings=values, sessions=count) for count in (3, 1))
    for session in "12":
        updated = ckgc_json("update", run.path, demo_folder / session)
    assert same_parts(learned(run.path), learned(unbroken.path))
    assert figures(updated) == figures(unbroken.metrics)
    assert sorted(os.listdir(run.path / "state")) == ["2", "3"]


def test_an_update_reports_the_old_sessions_on_a_sample_of_fixed_size(started, demo_folder):
    updated = ckgc_json("update", started.path, demo_folder / "2", "--set", "evaluation.update_queries=40")
    old = updated["update"]["old_sessions"]
    assert (old["queries"], updated["test"]["queries"], updated["protocol"]["max_queries_per_old_session"]) == (
        40,
        140,
        20,
    )
    assert old["before"] == pytest.approx(
        started.rollback() and started.evaluate({"evaluation.max_queries": 20})["test"]["mrr"]
    )
    assert old["after"] == pytest.approx(np.mean(updated["matrix"][2][:2]))


def test_the_same_file_twice_is_no_change_and_the_last_update_rolls_back(started, demo, tmp_path):
    before, weights = started.metrics, learned(started.path)
    pd.DataFrame(sorted(named_facts(demo)), columns=["head", "relation", "tail"]).to_csv(
        tmp_path / "dump.csv", index=False
    )
    assert ckgc_json("update", started.path, tmp_path / "dump.csv")["update"]["facts"] == {
        "train": 400,
        "valid": 50,
        "test": 50,
    }
    again = ckgc_json("update", started.path, tmp_path / "dump.csv")
    assert (again["sessions"], again["update"]["changed"]) == (3, False)
    assert ckgc_json("update", started.path, "--rollback") == before
    assert same_parts(learned(started.path), weights)
    assert "no update to roll back" in refusal("update", started.path, "--rollback")


def test_a_second_writer_is_refused(started, demo_folder):
    with RunFolder(started.path).locked():
        assert "Another process is writing" in refusal("update", started.path, demo_folder / "2")


KILLED_AT_EACH_WRITE = """
import os, shutil, signal, sys
from ckgc import Run

start, facts = sys.argv[1:]
for step in range(1000):
    copy = shutil.copytree(start, f"{start}-{step}")
    if not (child := os.fork()):
        left = [step]
        def count(event, arguments):
            writes = event in ("os.rename", "os.remove", "os.mkdir") or event == "open" and arguments[2] & os.O_CREAT
            if writes and (copy in str(arguments[0]) or event == "os.remove"):
                left[0] -= 1
                if left[0] < 0:
                    os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(count)
        Run(copy).update(facts)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    if not os.path.exists(f"{copy}/state/1") and Run(copy).metrics["sessions"] == 3:
        break
"""


def test_an_update_is_atomic_under_sigkill(demo_folder, whole, tmp_path):
    run = train(demo_folder, tmp_path / "run", settings=QUICK, sessions=1)
    run.update(demo_folder / "1")
    command = [sys.executable, "-c", KILLED_AT_EACH_WRITE, run.path, demo_folder / "2"]
    codes = [int(line) for line in subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()]
    assert set(codes[:-1]) == {-signal.SIGKILL}
    outcomes = set()
    for step in range(len(codes)):
        killed = Run(f"{run.path}-{step}")
        outcomes.add(killed.metrics["sessions"])
        assert same_parts(learned(killed.path), learned((run if killed.metrics["sessions"] == 2 else whole).path))
        killed.update(demo_folder / "2")
        assert same_parts(learned(killed.path), learned(whole.path))
    assert outcomes == {2, 3}


def test_predict_ranks_by_the_exported_embeddings_and_hides_training_facts(whole, demo, tmp_path):
    whole.export(tmp_path)
    entities, relations = (
        pd.read_parquet(tmp_path / f"{name}.parquet").set_index("id") for name in ("entities", "inverse_relations")
    )
    table = np.stack(entities.embedding)
    np.testing.assert_array_equal(table, np.load(tmp_path / "entities.npy"))
    np.testing.assert_array_equal(
        table, pd.read_csv(tmp_path / "entities.tsv", sep="\t").iloc[:, 2:].to_numpy(np.float32)
    )
    query = (entities.embedding["e1"].view(np.complex64) * relations.embedding["knows"].view(np.complex64)).view(
        np.float32
    )
    known = [head for head, relation, tail in named_facts(demo, "train") if (relation, tail) == ("knows", "e1")]
    expected = pd.Series(table @ query, entities.index).drop([*known, "e1"]).nlargest(5)
    (result,) = ckgc_json(
        "predict", whole.path, "--tail", entities.name["e1"].upper(), "--relation", "Knows", "--top", 5
    )
    assert known and result["query"] == {"head": "?", "relation": "knows", "tail": "e1"}
    assert {answer["id"]: answer["score"] for answer in result["answers"]} == pytest.approx(
        expected.to_dict(), abs=1e-5
    )
    assert len(whole.predict(tail="e1", relation="knows", top=10**9)) == len(table) - len(known)
    assert "--overwrite" in refusal("export", whole.path, "--out", tmp_path)


def test_a_file_of_queries(whole, tmp_path):
    (tmp_path / "q.txt").write_text("\ufeffHead\tRelation\tTail\r\ne1\tknows\t?\r\n\r\n?\tlives in\te37\r\n")
    assert ckgc_json("predict", whole.path, "--queries", tmp_path / "q.txt") == whole.answers(
        [("e1", "knows", None), ("?", "lives_in", "e37")]
    )
    (tmp_path / "q.txt").write_text("e1\tknows\t?\n\ne1\tknowz\t?\n")
    assert "line 3: Unknown relation 'knowz'. Did you mean: knows" in refusal(
        "predict", whole.path, "--queries", tmp_path / "q.txt"
    )


@pytest.fixture
def named(tmp_path):
    (tmp_path / "facts.txt").write_text("Q1\tin\tQ3\nQ2\tin\tQ4\n")
    (tmp_path / "entity2text.txt").write_text('Q1\tParis\nQ2\tparis\nQ3\t=HYPERLINK("x")\nQ4\t[red]Texas\x1b[2J\n')
    return train(tmp_path / "facts.txt", tmp_path / "run", settings=QUICK)


def test_a_shared_name_gets_the_list_and_never_a_guess(named):
    with pytest.raises(UserError, match=r"ambiguous.*Q1 \(Paris\), Q2 \(paris\)"):
        named.predict(head="Paris", relation="in")
    assert "either a head or a tail" in refusal("predict", named.path, "--relation", "in")
    assert named.metrics["test"] == {"mrr": None, "hits@1": None, "hits@3": None, "hits@10": None, "queries": 0}


def test_names_stay_text_in_the_terminal_and_in_a_spreadsheet(named, tmp_path):
    assert "[red]Texas\ufffd[2J" in ckgc("predict", named.path, "--head", "q1", "--relation", "in").stdout
    named.export(tmp_path / "out")
    assert pd.read_csv(tmp_path / "out/entities.tsv", sep="\t").name[2] == '\'=HYPERLINK("x")'
    assert pd.read_parquet(tmp_path / "out/entities.parquet").name[2] == '=HYPERLINK("x")'


def test_the_lm_reorders_only_the_window_with_the_chosen_sessions_adapter(demo_folder, tiny_lm, whole, tmp_path):
    run = train(demo_folder, tmp_path / "run", settings=QUICK | lora_settings(tiny_lm()))
    plain, latest, first, last = (
        each.predict(head="e1", relation="knows", **options)
        for each, options in ((whole, {}), (run, {}), (run, {"session": 0}), (run, {"session": 2}))
    )
    assert set(latest.id[:5]) == set(plain.id[:5]) and list(latest.id[5:]) == list(plain.id[5:])
    assert latest.score.is_monotonic_decreasing
    assert latest.equals(last) and not latest.equals(first)
    assert tmp_path / "out/adapters/session-2/adapter_config.json" in run.export(tmp_path / "out")


def test_help_and_a_run_without_an_lm_import_only_what_they_need(whole):
    def imported(*arguments):
        lines = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "ckgc", *arguments], capture_output=True, text=True, check=True
        ).stderr
        return {line.rpartition("|")[2].strip() for line in lines.splitlines()}

    assert not imported("--help") & {"torch", "ray", "pandas", "numpy"}
    assert not imported("evaluate", whole.path) & {"ray", "transformers", "peft", "numba", "matplotlib"}
