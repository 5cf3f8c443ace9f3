import pytest

from ckgc import UserError
from ckgc.sweep.sampling import Sampler
from ckgc.sweep.space import load_space, shipped
from tests.ray_support import SPACE, space_file
from tests.support import ckgc_json, refusal

SIX = {
    "strategy.beta",
    "strategy.lambda_h",
    "reranker.tau_sch",
    "reranker.lambda_ewc",
    "reranker.k_ret",
    "reranker.k_rerank",
}


def plan(space, settings=None, **overrides):
    return Sampler(load_space(space, overrides, settings or {}), "cpu").plan()


@pytest.mark.parametrize("name", shipped())
def test_every_shipped_space_gives_distinct_trials(name):
    trials = plan(name)
    assert len({(trial.data, str(trial.settings)) for trial in trials}) == len(trials) > 1


@pytest.mark.parametrize("name", ["demo", "full"])
def test_demo_and_full_search_all_six(name):
    assert set(plan(name)[0].values) == SIX


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"search": {"strategy.bta": {"choice": [1]}}}, "Did you mean strategy.beta"),
        ({"seed": [1]}, "Did you mean seeds"),
        ({"resources": {"gpus": 1}}, "Did you mean resources.gpu"),
        ({"search": {"strategy.beta": {"chioce": [1]}}}, "strategy.beta.*Did you mean choice"),
        ({"search": {"strategy.beta": [1, 2]}}, "needs a range"),
        ({"search": {"strategy.beta": {"choice": [1, -1]}}}, "strategy.beta = -1"),
        ({"search": {"reranker.k_ret": {"uniform": [50, 100]}}}, "reranker.k_ret.*integer"),
        ({"search": {"strategy.beta": {"loguniform": [0, 1]}}}, "above 0"),
        ({"search": {"retriever.dim": {"grid": [8]}}}, "both searched and fixed"),
        ({"trials": 3}, "grid has 4 points"),
        ({"seeds": [1, 1]}, "given twice"),
    ],
)
def test_a_bad_space_is_refused_before_anything_starts(changes, message):
    with pytest.raises(UserError, match=message):
        plan(SPACE | changes)


def test_set_fixes_a_setting_that_was_searched():
    trials = plan("retriever", {"strategy.beta": "3"}, trials=5)
    assert [trial.settings["strategy.beta"] for trial in trials] == [3] * 5
    assert trials[0].values.keys() == {"strategy.lambda_h"}


def test_trials_include_the_grid_points_and_never_repeat():
    search = {"strategy.lambda_h": {"grid": [1, 2, 3]}, "strategy.beta": {"choice": [1, 2]}}
    assert [trial.values["strategy.lambda_h"] for trial in plan(SPACE | {"search": search}, trials=4)] == [1, 2, 3, 1]
    assert len(plan(SPACE | {"search": search}, trials=50)) == 6


def test_k_rerank_never_exceeds_k_ret():
    space = {
        "fixed": {"reranker.name": "lora"},
        "search": {"reranker.k_ret": {"grid": [20, 50]}, "reranker.k_rerank": {"grid": [40, 10]}},
    }
    assert [tuple(trial.values.values()) for trial in plan(space)] == [(20, 10), (50, 40), (50, 10)]
    with pytest.raises(UserError, match="must be at most"):
        plan(space, {"reranker.k_ret": 5})


def test_optuna_moves_towards_the_better_trials():
    sampler = Sampler(
        load_space({"algorithm": "optuna", "trials": 40, "search": {"strategy.beta": {"uniform": [0, 10]}}}, {}, {}),
        "cpu",
    )
    done = []
    for planned in sampler.plan():
        trial = sampler.informed(planned, done)
        trial.status, trial.steps = "finished", [{"seeds": [{"mrr": 1 - abs(trial.values["strategy.beta"] - 8) / 10}]}]
        done.append(trial)
    assert sum(abs(trial.values["strategy.beta"] - 8) < 1 for trial in done[20:]) >= 10


def test_a_dry_run_lists_trials_and_costs_and_writes_nothing(tmp_path):
    shared, apart = (
        ckgc_json("sweep", space_file(tmp_path, share=share), "--dry-run", "--out", tmp_path / "out")
        for share in (True, False)
    )
    assert [trial["settings"]["strategy.lambda_h"] for trial in shared["trials"]] == [0.1, 1000, 0.3, 0.03]
    assert shared["estimate"]["memory_gb_per_trial"] > 0
    assert 0 < shared["estimate"]["disk_gb"] < apart["estimate"]["disk_gb"]
    assert not (tmp_path / "out").exists()


def test_bad_data_is_refused_before_ray_starts(tmp_path):
    (tmp_path / "facts.txt").write_text("a\tr\tb\n")
    assert "no validation facts" in refusal(
        "sweep", "retriever", "--data", tmp_path / "facts.txt", "--out", tmp_path / "out"
    )
    assert "Did you mean retriever" in refusal("sweep", "retreiver")
