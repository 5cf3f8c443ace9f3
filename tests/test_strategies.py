import copy
import pkgutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from ckgc.assessment import assess
from ckgc.data.facts import fact_keys
from ckgc.pipeline import learn_session
from ckgc.retrieve import strategies, structure
from ckgc.retrieve.hooks import Lesson
from ckgc.retrieve.learner import untrained
from ckgc.retrieve.scorers import SCORERS
from ckgc.retrieve.strategies import BUILT_IN, gem, strategy_class
from ckgc.retrieve.tape import Gradient
from ckgc.settings import NOT_IN_FIRST_SESSION
from tests.support import CPU, context_for, graph, same_parts, states, weights


def run(data, name, sessions=2, preset="default", **options):
    values = {key if "." in key else f"strategy.{key}": value for key, value in options.items()}
    return states(data, context_for({"strategy.name": name} | values, preset), sessions)


def drift(before, after):
    old = weights(before)["entity"]
    return (weights(after)["entity"][: len(old)] - old).norm().item()


def begun(data, name, old=None, **options):
    """The strategy as the data's last session begins."""
    context = context_for({"strategy.name": name} | options)
    settings, session = context.settings, len(data.sessions) - 1
    before = states(data, context, session)[-1]
    old = weights(before) | (old or {})
    new = untrained(settings.retriever, old, data, 0, CPU)
    lesson = Lesson(settings.retriever, session, data.sessions[-1].train, (), old, new, torch.Generator())
    strategy = strategy_class(name)(settings.strategy, lesson, before.retriever["memory.safetensors"])
    strategy.begin()
    return strategy


def test_no_strategy_is_left_out_of_this_suite():
    assert {module.name for module in pkgutil.iter_modules(strategies.__path__)} == set(BUILT_IN)


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("scorer", SCORERS)
def test_every_strategy_learns_a_session_with_every_scorer_and_leaves_the_old_state_alone(demo, name, scorer):
    context = context_for({"strategy.name": name, "retriever.scorer": scorer})
    before = states(demo, context, 1)[0]
    kept = copy.deepcopy(before.flat())
    after = learn_session(before, demo.first(2), context)
    assert same_parts(before.flat(), kept)
    assert same_parts(after.flat(), learn_session(before, demo.first(2), context).flat())
    start = untrained(context.settings.retriever, weights(before), demo.first(2), 0, CPU)["entity"]
    new = slice(demo.sessions[0].entities, None)
    assert weights(after)["entity"].isfinite().all()
    assert not torch.equal(weights(after)["entity"][new], start[new])


@pytest.mark.parametrize("name", BUILT_IN)
def test_only_a_strategy_that_says_so_sees_old_facts(demo, name):
    context = context_for({"strategy.name": name})
    before, data = states(demo, context, 1)[0], demo.first(2)
    first = replace(data.sessions[0], train=data.sessions[0].train[::2])
    outcomes = [
        weights(learn_session(before, each, context))
        for each in (data, replace(data, sessions=(first, data.sessions[1])))
    ]
    assert same_parts(*outcomes) == (name != "retrain")
    keeps_facts = "facts" in before.retriever["memory.safetensors"]
    assert strategy_class(name).uses_old_facts == (name == "retrain" or keeps_facts)


@pytest.mark.parametrize("name", BUILT_IN)
def test_options_marked_so_do_nothing_in_the_first_session(demo, name):
    fields = strategy_class(name).Options.model_fields
    changed = {
        key: not each.default if isinstance(each.default, bool) else 2 * each.default
        for key, each in fields.items()
        if NOT_IN_FIRST_SESSION in each.metadata
    }
    assert same_parts(run(demo, name, 1)[0].flat(), run(demo, name, 1, **changed)[0].flat())


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_session_without_new_entities_or_without_facts(name):
    data = graph({"train": "a r b, b r c"}, {"train": "a r c"}, {"test": "c s d"}, {"train": "d s a"})
    assert weights(run(data, name, 4, "transe-200")[-1])["entity"].isfinite().all()


def test_finetune_starts_from_the_old_weights_and_snapshot_does_not(demo):
    before, after = run(demo, "finetune", **{"retriever.epochs": 0})
    assert drift(before, after) == 0
    context = context_for({"strategy.name": "snapshot"})
    outcomes = [learn_session(states(demo, context_for(seed=seed), 1)[0], demo.first(2), context) for seed in (0, 1)]
    assert torch.equal(*(weights(each)["entity"] for each in outcomes))


def old_session_mrr(data, name, **options):
    options = {"retriever.epochs": 10, "retriever.dim": 32} | options
    return assess(run(data, name, 3, **options)[-1], data, context_for(), "test", {0: None})["published"]["mrr"]


def test_retrain_remembers_what_snapshot_cannot(demo):
    assert old_session_mrr(demo, "retrain") > 1.5 * old_session_mrr(demo, "snapshot")


@pytest.mark.parametrize("name", ["pnn", "fastkge"])
@pytest.mark.parametrize("preset", ["default", "transe-200"])
def test_old_rows_are_frozen(demo, name, preset):
    before, after = run(demo, name, preset=preset)
    assert drift(before, after) == 0
    assert torch.equal(weights(before)["relation"], weights(after)["relation"][: len(weights(before)["relation"])])


def test_fastkge_gives_each_group_of_new_rows_a_low_rank(demo):
    new = weights(run(demo, "fastkge", rank=2, groups=2)[1])["entity"][demo.sessions[0].entities :]
    assert len(new) > 8
    assert torch.linalg.matrix_rank(new, rtol=1e-4) == 4


def test_cwr_averages_old_and_fresh_rows_by_fact_count(demo):
    (old, averaged), fresh = map(weights, run(demo, "cwr")), weights(run(demo, "snapshot")[1])
    size = len(old["entity"])
    share = (old["entity.count"] / fresh["entity.count"][:size])[:, None]
    torch.testing.assert_close(averaged["entity"][:size], share * old["entity"] + (1 - share) * fresh["entity"][:size])


@pytest.mark.parametrize(
    ("name", "option"),
    [("ewc", "weight"), ("si", "weight"), ("lkge", "pull"), ("incde", "weight"), ("paal", "lambda_h")],
)
def test_a_stronger_pull_moves_old_rows_less(demo, name, option):
    assert drift(*run(demo, name, **{option: 30, "retriever.epochs": 10})) < 0.6 * drift(
        *run(demo, name, **{option: 0, "retriever.epochs": 10})
    )


@pytest.mark.parametrize("name", ["ewc", "si"])
def test_importance_is_per_number_adds_up_and_skips_what_never_trained(name):
    data = graph({"train": "a r b, b r c, c r a", "test": "a s b"}, {"train": "a r c"})
    first, second = (state.retriever["memory.safetensors"]["relation"] for state in run(data, name))
    assert first[:2].std(1).min() > 0
    assert not first[2:].any()
    assert (second >= first).all() and second.sum() > first.sum()


def test_emr_replays_a_bounded_sample_of_all_sessions(demo):
    kept = run(demo, "emr", 3, memory=90)[-1].retriever["memory.safetensors"]["facts"].numpy()
    from_each = [np.isin(fact_keys(kept), fact_keys(session.train)).sum() for session in demo.sessions]
    assert sum(from_each) == 90 and min(from_each) > 15
    assert len(next(begun(demo, "emr", **{"strategy.memory": 90}).stages()).facts) == 90 + len(demo.sessions[2].train)


def test_gem_projects_only_a_gradient_that_would_raise_the_memorys_loss(demo):
    def gradient(ids, values):
        return {
            "entity": Gradient(
                torch.tensor(ids), torch.ones(len(ids)).long(), torch.zeros(len(ids), 1), torch.tensor(values)[:, None]
            )
        }

    memory, agreeing = gradient([1, 2], [1.0, 1.0]), gradient([0, 1], [5.0, 2.0])
    assert gem.project(agreeing, memory) is agreeing
    projected = gem.project(gradient([0, 1], [5.0, -2.0]), memory)["entity"]
    assert (projected.ids.tolist(), projected.values.flatten().tolist()) == ([0, 1, 2], [5, -1, 1])
    assert not same_parts(weights(run(demo, "gem")[1]), weights(run(demo, "finetune")[1]))


def test_lkge_starts_a_new_entity_from_its_neighbours():
    data = graph({"train": "a r b"}, {"train": "a r c, b r c"})
    lesson = begun(data, "lkge", **{"retriever.scorer": "transe"}).lesson
    torch.testing.assert_close(lesson.weights["entity"][2], lesson.old["entity"].mean(0) + lesson.old["relation"][0])


def test_incde_learns_outwards_from_the_old_graph_with_old_rows_frozen_at_first():
    data = graph({"train": "a r b"}, {"train": "x r y, b r c, c r d"})
    strategy = begun(data, "incde")
    assert [[data.entities.ids[head] for head in layer[:, 0]] for layer in strategy.layers()] == [["b"], ["c"], ["x"]]
    assert [bool(stage.frozen) for stage in strategy.stages()] == [True, False] * 3


def test_paals_features_worked_by_hand():
    facts = np.array([[0, 0, 1], [1, 0, 0], [2, 0, 1], [2, 1, 3]])
    a, b, c = np.log1p([2, 3, 2])  # the degrees of the entities 0, 1 and 2
    heads, tails = np.array([a, b, c]), np.array([b, a, b])
    expected = [
        a,
        0,
        a,
        a,
        np.log(3),
        b,
        0,
        b,
        b,
        np.log(2),
        np.log(4),
        b - a,
        3 / 6,
        2 / 3,
        (heads + tails).mean() / 2,
        -1,
    ]
    np.testing.assert_allclose(structure.fact_features(facts)[0], expected, atol=1e-5)


def test_an_outlier_hardly_moves_an_anchor():
    features = torch.tensor([[0.9], [1.0], [1.1], [1.0], [1.0], [50.0]])
    assert structure.dense_centres(features, torch.zeros(6).long(), 1).item() == pytest.approx(1, abs=0.01)


def test_an_anchor_moves_by_its_momentum(demo):
    old = run(demo, "paal", 1)[0].retriever["memory.safetensors"]["anchors"]
    observed, moved = (
        begun(demo.first(2), "paal", **{"strategy.lambda_a": inertia}).memory["anchors"] for inertia in (0, 3)
    )
    torch.testing.assert_close(moved[: len(old)], 0.75 * old + 0.25 * observed[: len(old)])


def test_paals_alignment_and_its_ablations(demo):
    def alpha(**options):
        strategy = begun(demo.first(2), "paal", **{f"strategy.{key}": value for key, value in options.items()})
        return strategy, strategy.alignment()

    strategy, full = alpha()
    plausibility = strategy.lesson.model.plausibility(strategy.rows)
    confidence = torch.sigmoid((plausibility - plausibility.mean()) / plausibility.std(correction=0))
    torch.testing.assert_close(full, torch.sigmoid(2 * confidence * strategy.similarity))  # nothing has moved yet
    torch.testing.assert_close(alpha(anchors=False)[1], torch.sigmoid(2 * confidence))
    torch.testing.assert_close(alpha(calibration=False)[1], torch.sigmoid(2 * strategy.similarity))
    assert (alpha(beta=0)[1] == 0.5).all()


def test_paal_without_its_two_terms_is_finetune(demo):
    assert same_parts(weights(run(demo, "paal", lambda_h=0, lambda_r=0)[1]), weights(run(demo, "finetune")[1]))


def test_paal_holds_a_row_without_new_facts_fully():
    data = graph({"train": "a r b, a r c"}, {"train": "b r c"})
    history, decay = begun(
        data, "paal", **{"strategy.beta": 0, "strategy.lambda_h": 1, "strategy.lambda_r": 1}
    ).pulls()[:2]
    assert history.weight.flatten().tolist() == [2, 0.5, 0.5]
    assert decay.weight.flatten().tolist() == [0, 0.5, 0.5]
