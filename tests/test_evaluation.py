from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

# At collection: PyKEEN cannot be imported once a test has imported bitsandbytes, which also has an SGD.
from pykeen.evaluation import RankBasedEvaluator
from pykeen.evaluation.evaluator import create_sparse_positive_filter_, filter_scores_

from ckgc.assessment import all_sessions, assess
from ckgc.data.answers import Answers
from ckgc.data.facts import FactSet, both_directions, distinct
from ckgc.errors import DivergedError
from ckgc.evaluate import metrics, ranking
from ckgc.evaluate.ranking import Ranker
from ckgc.evaluate.targets import targets
from ckgc.rerank.ranks import place, reranked_ranks
from tests.support import CPU, context_for, graph, lora_settings, same_parts, states


def ranker_of(table):
    """`table[entity, directed relation]` holds a query's scores."""
    table = torch.as_tensor(table, dtype=torch.float32)
    return Ranker(lambda queries, entities: table[queries[:, 0], queries[:, 1], :entities], CPU, 1)


def everything(data, part="test"):
    return targets(data, part, dict.fromkeys(range(len(data.sessions))))


def random_table(data, seed, levels=6):
    return np.random.default_rng(seed).integers(
        levels, size=(len(data.entities), 2 * len(data.relations), len(data.entities))
    )


def answers_up_to(data, horizon, splits, query):
    rows = both_directions(
        np.concatenate([session.facts(split) for session in data.sessions[:horizon] for split in splits])
    )
    return set(rows[(rows[:, :2] == query).all(1), 2])


def slow_rank(order, answer, known):
    rivals = [value for entity, value in enumerate(order) if entity not in known]
    return 1 + sum(value > order[answer] for value in rivals) + sum(value == order[answer] for value in rivals) / 2


def test_both_protocols_worked_by_hand():
    data = graph({"train": "a r b, d r e", "test": "a r c"}, {"train": "a r d, e r f"})
    table = np.zeros((6, 2, 6))
    table[0, 0] = [0, 9, 5, 7, 5, 8]  # (a, r, ?): b is known, d becomes known in session 1, e ties, f is new
    table[2, 1] = [1, 0, 0, 0, 0, 0]
    ranks = everything(data).ranks(ranker_of(table))
    assert ranks.published.tolist() == [2.5, 1]  # behind d, tied with e
    assert ranks.current.tolist() == [2.5, 1]  # behind f, tied with e
    table[0, 0, 5] = 0
    assert everything(data).ranks(ranker_of(table)).current.tolist() == [1.5, 1]


@given(seed=st.integers(0, 99), chunk=st.sampled_from([1, 7, 512]), part=st.sampled_from(["test", "valid"]))
def test_ranks_match_a_slow_reference(demo, seed, chunk, part):
    table, asked = random_table(demo, seed), targets(demo, part, {0: 8, 1: 8, 2: 8})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranking, "MAX_CHUNK", chunk)
        ranks = asked.ranks(ranker_of(table))
    splits = ("train", "valid", "test") if part == "test" else ("train", "valid")
    for index, ((entity, relation, answer), session) in enumerate(zip(asked.rows, asked.sessions, strict=True)):
        for found, horizon in ((ranks.published, session + 1), (ranks.current, 3)):
            scores = table[entity, relation, : demo.sessions[horizon - 1].entities]
            assert found[index] == slow_rank(scores, answer, answers_up_to(demo, horizon, splits, (entity, relation)))


def test_metrics_match_pykeens_on_the_same_scores(demo):
    table = torch.tensor(random_table(demo, 0, levels=30), dtype=torch.float32)
    test = torch.from_numpy(np.concatenate([session.test for session in demo.sessions]))
    known = torch.from_numpy(
        np.concatenate([facts for each in demo.sessions for facts in (each.train, each.valid, each.test)])
    )
    evaluator = RankBasedEvaluator()
    for side, column, scores in (
        ("tail", 2, table[test[:, 0], 2 * test[:, 1]]),
        ("head", 0, table[test[:, 2], 2 * test[:, 1] + 1]),
    ):
        true = scores.gather(1, test[:, column, None])
        scores = filter_scores_(scores, create_sparse_positive_filter_(test, known, filter_col=column)[0])
        evaluator.process_scores_(test, side, scores.scatter_(1, test[:, column, None], true), true)
    theirs = evaluator.finalize()
    asked = everything(demo)
    ours = metrics.summarise(asked.ranks(ranker_of(table)).current, asked.weights)
    assert ours["mrr"] == pytest.approx(theirs.get_metric("both.realistic.inverse_harmonic_mean_rank"))
    assert ours["hits@10"] == pytest.approx(theirs.get_metric("both.realistic.hits_at_10"))


def test_constant_scores_rank_at_chance():
    data = graph({"train": "a r b, c r d, e r f, g r h", "test": "a r c"})
    # The tail query has 7 candidates, since b is filtered, and the head query 8.
    assert everything(data).ranks(ranker_of(np.ones((8, 2, 8)))).published.tolist() == [4, 4.5]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_score_that_is_not_finite_is_an_error(value):
    table = np.ones((3, 2, 3))
    table[0, 0, 0] = value
    with pytest.raises(DivergedError):
        everything(graph({"train": "a r b", "test": "a r c"})).ranks(ranker_of(table))


def test_a_sampled_session_keeps_its_full_weight(demo):
    asked = targets(demo, "test", {0: 10, 1: None})
    assert np.bincount(asked.sessions).tolist() == [10, 100]
    assert np.bincount(asked.sessions, asked.weights).tolist() == [100, 100]
    assert metrics.summarise(np.where(asked.sessions, 4.0, 1.0), asked.weights)["mrr"] == pytest.approx(0.625)


def test_continual_metrics_worked_by_hand():
    matrix = []
    for untrained, row in ((None, [0.5]), (0.1, [0.4, 0.6]), (0.3, [0.3, 0.6, 0.9])):
        matrix = metrics.extended(matrix, untrained, row)
    assert matrix == [[0.5, 0.1, None], [0.4, 0.6, 0.3], [0.3, 0.6, 0.9]]
    assert metrics.forward_transfer(matrix) == pytest.approx(0.2)
    assert metrics.backward_transfer(matrix) == pytest.approx(-0.1)
    assert metrics.resistance_to_forgetting(matrix) == pytest.approx((3 / 8 + 1 / 2) / 2)


@given(count=st.integers(1, 200), seed=st.integers(0, 99))
def test_the_best_candidates_are_those_of_a_plain_sort(demo, count, seed):
    table, queries = random_table(demo, seed, levels=10**6), both_directions(demo.sessions[0].train[:5])
    _, scores = ranker_of(table).best(queries, count, len(demo.entities), Answers(demo, ["train"], queries))
    for (entity, relation, _), found in zip(queries, scores, strict=True):
        visible = np.delete(table[entity, relation], list(answers_up_to(demo, 3, ["train"], (entity, relation))))
        assert found[np.isfinite(found)].tolist() == sorted(visible, reverse=True)[:count]


class Shuffler:
    """A reranker with fixed random scores, which also proposes the entities 0 to 2."""

    retrieved = 6

    def __init__(self, table):
        self.table = table

    def propose(self, queries):
        return np.tile(np.arange(3), (len(queries), 1))

    def rescore(self, windows):
        scores = self.table[windows.queries[:, :1], windows.queries[:, 1:], windows.candidates]
        return np.where(windows.candidates >= 0, scores, -np.inf)


@pytest.mark.parametrize("current", [False, True])
def test_reranked_ranks_match_a_slow_reference(demo, current):
    asked, reranker = everything(demo), Shuffler(random_table(demo, 1, levels=3))
    table = np.random.default_rng(0).random(reranker.table.shape, np.float32)
    table[tuple(asked.rows[::2].T)] += 0.5
    ranker = ranker_of(table)
    before = asked.ranks(ranker)
    placed = place(asked, demo, ranker, reranker.retrieved, current, reranker.propose)
    ranks, _ = reranked_ranks(placed, reranker, before.current if current else before.published, before.answer_scores)
    for found, (entity, relation, answer), session in zip(ranks, asked.rows, asked.sessions, strict=True):
        horizon = 3 if current else session + 1
        scores = table[entity, relation, : demo.sessions[horizon - 1].entities].astype(float)
        hidden = answers_up_to(demo, horizon, ["train"], (entity, relation))
        window = list({*[each for each in np.argsort(-scores) if each not in hidden][:6], 0, 1, 2} - hidden)
        scores[window] = 100 + reranker.table[entity, relation, window]
        assert found == slow_rank(
            scores, answer, answers_up_to(demo, horizon, ("train", "valid", "test"), (entity, relation))
        )


def with_other_test_facts(data):
    """Each session's test facts with their tails shuffled."""
    random, sessions = np.random.default_rng(0), []
    for session in data.sessions:
        test = np.column_stack([session.test[:, :2], random.permutation(session.test[:, 2])])
        sessions.append(replace(session, test=FactSet([session.train, session.valid]).lacking(distinct(test))))
    return replace(data, sessions=tuple(sessions))


def test_test_facts_change_no_weight_and_no_validation_figure(demo, tiny_lm):
    values = lora_settings(tiny_lm()) | {"reranker.fusion": None, "retriever.check_every": 1}
    outcomes = []
    for data in (demo, with_other_test_facts(demo)):
        context = context_for(values)
        state = states(data, context)[-1]
        outcomes.append(
            (
                state.flat(),
                *(assess(state, data, context, part, all_sessions(data, context)) for part in ("valid", "test")),
            )
        )
    assert same_parts(outcomes[0][0], outcomes[1][0])
    assert outcomes[0][1] == outcomes[1][1]
    assert outcomes[0][2] != outcomes[1][2]
