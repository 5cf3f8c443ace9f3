"""Sweeps on one real two-node cluster with logical GPUs."""

import json
import os
import shlex
import signal
import subprocess
import threading
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from unittest import mock

import boto3
import pandas as pd
import pytest
import ray
from ray.cluster_utils import Cluster

from ckgc import Run, UserError, load_results, run_sweep
from ckgc.backbone import loading
from ckgc.evaluate.metrics import over_seeds
from ckgc.folder import Folder
from ckgc.sweep import cluster
from ckgc.sweep.connection import answers
from ckgc.sweep.display import spread
from ckgc.sweep.referee import Referee
from ckgc.sweep.sampling import Sampler
from ckgc.sweep.space import load_space
from ckgc.sweep.worker import Examination, Job, run_tests
from tests.ray_support import (
    BIN,
    SPACE,
    figures,
    free_port,
    install_strategies,
    process,
    space_file,
    trials_of,
    wait_for,
)
from tests.support import DEMO, QUICK, ckgc, ckgc_json, lora_settings, refusal


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        package = install_strategies(tmp_path_factory.mktemp("package"))
        patch.syspath_prepend(package)
        port = free_port()
        for name, value in {
            "PYTHONPATH": package,
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
        }.items():
            patch.setenv(name, str(value))
        started = Cluster(
            initialize_head=True,
            head_node_args={"num_cpus": 1, "num_gpus": 1, "include_dashboard": False, "object_store_memory": 10**8},
        )
        started.add_node(num_cpus=1, num_gpus=1, object_store_memory=10**8)
        ray.init(started.address, log_to_driver=False)
        yield started
        ray.shutdown()
        started.shutdown()


def probing(folder, **changes):
    return SPACE | {"fixed": QUICK | {"strategy.name": "probe", "strategy.folder": str(folder)}} | changes


def trained(folder):
    return (folder / "trained").read_text().splitlines()


@pytest.fixture(scope="module")
def swept(nodes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    # ASHA prunes nothing if the trials report from worst to best, so the second waits for the first.
    gate = folder / "gate-1000.0-1"
    gate.touch()

    def open_gate():
        wait_for(lambda: any(len(trial.steps) > 1 for trial in trials_of(folder / "out")))
        gate.unlink()

    threading.Thread(target=open_gate, daemon=True).start()
    return run_sweep(probing(folder), out=folder / "out"), folder / "out"


def test_one_seed_is_shown_without_a_spread():
    assert [spread(over_seeds(seeds)) for seeds in ([], [0.25], [0.2, 0.4])] == ["–", "0.2500", "0.3000 ± 0.1414"]


def test_ashas_rungs_come_after_sessions_1_and_3(tmp_path):
    sampler = Sampler(load_space(SPACE, {}, {}), "cpu")
    referee = Referee(Folder.at(tmp_path), sampler, sampler.plan(), {DEMO: 5})
    curves = [[0.5] * 5, [0.1, 0.6, 0.1, 0.4, 0.9], [0.9, 0.4, 0.9, 0.9, 0.9]]
    for number, curve in enumerate(curves):
        for session, mrr in enumerate(curve):
            if not referee.goes_on(number, {"session": session, "step": json.dumps({"seeds": [{"mrr": mrr}]})}):
                break
    outcomes = [(trial.status, len(trial.steps) - 1) for trial in referee.trials[:3]]
    assert outcomes == [("finished", 4), ("pruned", 3), ("pruned", 1)]


def test_asha_prunes_after_session_1_and_the_best_finished_trial_wins(swept):
    summary, out = swept
    table = pd.read_csv(out / "trials.csv")
    sessions = table.groupby("status").session.max()
    assert (sessions["pruned"], sessions["finished"]) == (1, 2)
    assert summary["trials"] == table.groupby("status").trial.nunique().to_dict() | {"failed": 0}
    final = table[table.session == 2].groupby("strategy.lambda_h").valid_mrr.agg(["mean", "std"])
    assert summary["best"]["settings"]["strategy.lambda_h"] == final["mean"].idxmax()
    assert summary["best"]["valid"]["mrr"] == pytest.approx(final.loc[final["mean"].idxmax()].to_dict() | {"n": 2})
    assert summary == json.loads((out / "summary.json").read_text())
    assert [trial.number for trial in trials_of(out) if trial.tests] == [summary["best"]["trial"]]


def test_no_session_is_trained_twice_and_only_the_best_run_is_kept(swept):
    log = trained(swept[1].parent)
    assert len(log) == len(set(log))
    assert sum(line.startswith("0 ") for line in log) == 2  # once per seed, for all four trials
    kept = "best report.html summary.json sweep.json trials trials.csv tune".split()
    assert sorted(set(os.listdir(swept[1])) - {".lock"}) == kept


def test_the_best_run_predicts_and_the_reports_command_gives_its_figures_again(swept, tmp_path):
    best = Run(swept[0]["best"]["run"])
    assert len(best.predict(head="e1", relation="knows")) == 10
    again = ckgc_json(*shlex.split(load_results(swept[1]).entries[0].command)[1:-1], tmp_path / "again")
    assert (again["test"], again["valid"]) == (best.metrics["test"], best.metrics["valid"])


def test_tune_and_tensorboard_open_the_experiment(swept):
    summary, out = swept
    frame = ray.tune.ExperimentAnalysis(str(out / "tune")).results_df
    assert frame[frame.session == 2].valid_mrr.max() == summary["best"]["valid"]["mrr"]["mean"]
    events = list((out / "tune").glob("trial-*/events.out.tfevents.*"))
    assert len(events) == 4 and all(b"valid_mrr" in file.read_bytes() for file in events)


def test_a_folder_in_use_or_a_changed_sweep_is_refused(swept):
    out, space = swept[1], probing(swept[1].parent)
    for arguments, message in [
        ({}, "--resume"),
        ({"resume": True, "seeds": [0, 2]}, r"seeds: \[0, 1\] then, \[0, 2\] now"),
        ({"resume": True, "data": DEMO + ",seed=1"}, "the data demo"),
    ]:
        with pytest.raises(UserError, match=message):
            run_sweep(space, out=out, **arguments)
    assert run_sweep(out=out, resume=True) == swept[0]


def test_with_an_lm_each_actor_has_one_gpu_and_one_load_and_sharing_changes_nothing(nodes, tiny_lm, tmp_path):
    search = {
        "reranker.k_rerank": {"grid": [3, 6]},
        "reranker.tau_sch": {"grid": [1, 0.9999999]},
        "reranker.lambda_ewc": {"choice": [1, 100]},
    }
    fixed = {
        key: value
        for key, value in (QUICK | lora_settings(tiny_lm()) | {"reranker.fusion": None}).items()
        if key not in search
    }
    space = SPACE | {
        "fixed": fixed,
        "search": search,
        "trials": 4,
        "sessions": 2,
        "seeds": [0],
        "resources": {"gpu": "auto"},
    }
    for share in (True, False):
        run_sweep(space | {"share": share}, out=tmp_path / str(share))
    shared, apart = trials_of(tmp_path / "True"), trials_of(tmp_path / "False")
    assert list(map(figures, shared)) == list(map(figures, apart))
    steps = pd.DataFrame([step for trial in apart for step in trial.steps])
    assert (steps.gpus.map(len) == 1).all() and steps.backbone_loads.max() == 1
    assert steps.pid.nunique() == steps.node.nunique() == 2
    for _, on_one_gpu in steps.sort_values("started").groupby("node"):
        assert all(before.ended <= after.started for before, after in pairwise(on_one_gpu.itertuples()))


def test_the_tests_of_one_slot_load_the_backbone_once(nodes, demo, tiny_lm, tmp_path):
    space = load_space({"fixed": QUICK | lora_settings(tiny_lm())}, {}, {})
    (trial,) = Sampler(space, "cpu").plan()
    job = Job(Folder.at(tmp_path), {"demo": ray.put(demo.first(1))}, [0, 1], cluster.Share(1, 0), True, None)
    with mock.patch.object(loading, "load_backbone", wraps=loading.load_backbone) as load:
        first, second = run_tests(job, [Examination(trial, seed, "demo", False) for seed in job.seeds])
    assert load.call_count == 1 and first["test"] != second["test"]


def test_a_sweep_that_is_refused_leaves_no_folder_of_its_own_making(nodes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "cannot be downloaded" in refusal("sweep", "--set", "backbone.model=nobody/nothing")
    assert list(Path("results").iterdir()) == []


def test_small_trials_can_share_a_gpu_and_too_many_cpus_is_an_error(nodes, tmp_path):
    assert cluster.Share(1, 0.5).slots([{"CPU": 8, "GPU": 1}] * 2) == 4
    assert "no node has that much" in refusal(
        "sweep", space_file(tmp_path, resources={"cpu": 2}), "--out", tmp_path / "out"
    )


def test_nodes_that_do_not_see_the_folder_are_refused(nodes, tmp_path):
    with pytest.raises(UserError, match=r"cannot see .* all nodes share"):
        cluster.check_storage(Folder.at(tmp_path))


def test_failed_trials_keep_their_causes_and_the_others_finish(nodes, tmp_path):
    causes = {
        "nan": "loss is nan",
        "memory": "allocate memory",
        "disk": "No space left",
        "none": None,
        "crash": "died again and again",
    }
    space = probing(tmp_path, search={"strategy.fault": {"grid": list(causes)}}, seeds=[0], sessions=2)
    result = ckgc("sweep", space_file(tmp_path, **space), "--out", tmp_path / "out", "--json")
    assert result.exit_code == 1
    assert json.loads(result.stdout)["trials"] == {"finished": 1, "pruned": 0, "failed": 4}
    for trial, cause in zip(trials_of(tmp_path / "out"), causes.values(), strict=True):
        assert cause in trial.error if cause else trial.error is None
    assert (
        Run(tmp_path / "out/best").evaluate()["test"]["mrr"] == json.loads(result.stdout)["best"]["test"]["mrr"]["mean"]
    )


def test_200_trials_on_a_reused_actor_keep_its_memory_flat_and_do_not_depend_on_each_other(nodes, tmp_path):
    search = {
        "retriever.network_learning_rate": {"grid": [number / 1000 for number in range(1, 101)]},
        "retriever.dim": {"grid": [64, 8]},
    }
    space = SPACE | {"fixed": {"retriever.epochs": 1}, "search": search, "seeds": [0], "sessions": 1}
    run_sweep(space, out=tmp_path / "out")
    trials = trials_of(tmp_path / "out")
    # ComplEx has no network, so its learning rate changes nothing.
    assert len({(trial.values["retriever.dim"], str(figures(trial))) for trial in trials}) == 2
    steps = pd.DataFrame([trial.steps[0] for trial in trials])
    assert len(steps) == 200 and steps.pid.nunique() <= 2
    assert steps[20:].groupby("pid").peak_memory_mb.agg(lambda peaks: peaks.max() - peaks.min()).max() < 20


def test_a_table_of_data_sets_and_variants_goes_to_an_object_store(nodes, demo_folder):
    port = os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]
    with process(
        BIN / "moto_server", "-H", "127.0.0.1", "-p", port, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ):
        wait_for(lambda: answers(f"127.0.0.1:{port}"))
        boto3.client("s3").create_bucket(Bucket="results")
        variants = {"full": {}, "finetune": {"strategy.name": "finetune"}}
        summary = run_sweep(
            SPACE | {"data": [DEMO, str(demo_folder)], "search": {}, "variants": variants, "seeds": [0]},
            out="s3://results/table",
        )
        assert summary["trials"] == {"finished": 4, "pruned": 0, "failed": 0}
        assert [winner["test"]["mrr"]["n"] for winner in summary["winners"]] == [1] * 4
        assert Folder.at(summary["best"]["run"]).has("run.json") and Folder.at("s3://results/table/tune").names()
        assert ckgc_json("report", "s3://results/table")["tables"][0]["header"] == ["Method", DEMO, "towns"]


@pytest.mark.parametrize("victim", ["worker", "node"])
def test_a_trial_goes_on_from_its_last_session_when_its_worker_or_node_is_killed(nodes, swept, tmp_path, victim):
    gates = [tmp_path / f"gate-{value}-2" for value in (0.1, 0.3)]
    for gate in gates:
        gate.touch()

    def kill():
        wait_for(
            lambda: (
                [len(trial.steps) for trial in trials_of(tmp_path / "out")] == [2, 2]
                and (tmp_path / "waiting").exists()
            )
        )
        node = next(iter(nodes.worker_nodes))
        steps = (trial.steps[-1] for trial in trials_of(tmp_path / "out"))
        pid = next(step["pid"] for step in steps if step["node"] == node.node_id)
        if victim == "node":
            nodes.remove_node(node, allow_graceful=False)
        # A worker outlives its node's raylet for a moment, which is enough to finish a step.
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        for gate in gates:
            gate.unlink()

    killer = threading.Thread(target=kill, daemon=True)
    killer.start()
    summary = run_sweep(
        probing(tmp_path, scheduler="none", search={"strategy.lambda_h": {"grid": [0.1, 0.3]}}), out=tmp_path / "out"
    )
    trials, unbroken = trials_of(tmp_path / "out"), trials_of(swept[1])[::2]
    assert summary["trials"]["finished"] == 2
    assert any(trial.steps[1]["pid"] != trial.steps[2]["pid"] for trial in trials)
    assert all(
        figures(ours)[: len(theirs.steps)] == figures(theirs) for ours, theirs in zip(trials, unbroken, strict=True)
    )
    assert len(trained(tmp_path)) == 2 + 2 * 2 * 2
