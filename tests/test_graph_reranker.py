import json
from collections import Counter

import numpy as np
import pytest
import torch

from ckgc import train
from ckgc.assessment import all_sessions, assess
from ckgc.data.facts import both_directions
from ckgc.prediction import Predictor
from ckgc.rerank.graph import index, kernels, network
from ckgc.rerank.graph.rules import Rules
from tests.support import QUICK, ckgc, ckgc_json, context_for, graph, lora_settings, refusal, small_demo, states
from tests.test_evaluation import with_other_test_facts

GRAPH = {"reranker.name": "graph", "reranker.k_ret": 30, "reranker.k_rerank": 30}
LARGER = "demo:entities=600,facts=6000,sessions=2"


def simple_paths(edges, start, hops):
    paths = [([start], ())]
    for _ in range(hops):
        paths = [
            ([*stops, there], (*steps, step))
            for stops, steps in paths
            for here, step, there in edges
            if here == stops[-1] and there not in stops
        ]
        yield from paths


def test_rules_match_a_slow_count_of_all_paths():
    random = np.random.default_rng(0)
    data = graph({"train": ",".join(f"e{h} r{r} e{t}" for h, r, t in random.integers([14, 2, 14], size=(30, 3)))})
    edges, rules = both_directions(data.sessions[0].train).tolist(), Rules.learned(index.build(data))
    for relation in range(4):
        paths, hits = Counter(), Counter()
        for entity in {head for head, step, _ in edges if step == relation}:
            for stops, steps in simple_paths(edges, entity, kernels.MAX_HOPS):
                kind = sum((step + 1) * 5**place for place, step in enumerate(steps[::-1]))
                paths[kind] += 1
                hits[kind] += steps != (relation,) and [entity, relation, stops[-1]] in edges
        expected = {kind: hits[kind] / (paths[kind] + kernels.UNSEEN_MISSES) for kind in paths if hits[kind] >= 2}
        span = slice(rules.starts[relation], rules.starts[relation + 1])
        assert expected and dict(zip(rules.kinds[span], rules.confidences[span], strict=True)) == pytest.approx(
            expected
        )


FAMILIES = ",".join(f"p{i} lives c{i}, c{i} in n{i}, p{i} citizen n{i}" for i in range(10))


def test_a_path_reaches_the_answer_with_its_rules_confidence():
    data = graph({"train": FAMILIES + ", x lives c3"})
    rules, number = Rules.learned(index.build(data)), data.entities.ids.index
    query = np.array([[number("x"), 2 * data.relations.ids.index("citizen")]])
    assert rules.proposals(query, 2).tolist() == [[number("n3"), -1]]
    features = rules.features(query, np.array([[number("n3"), number("n4"), -1]]))[0]
    assert features[:2, kernels.BEST].tolist() == pytest.approx([10 / 15, 0])
    assert features[:2, kernels.PEERS].tolist() == pytest.approx([1 / 3, 0])  # p3 lives there too


def test_a_fact_is_never_evidence_for_itself():
    data = graph({"train": FAMILIES + ", x citizen y, z citizen y"})
    rules, number = Rules.learned(index.build(data)), data.entities.ids.index
    relation = 2 * data.relations.ids.index("citizen")
    features = rules.features(np.array([[number("x"), relation]]), np.array([[number("y")]]))[0, 0]
    assert not features[: kernels.COMMON].any()
    assert rules.best_paths(number("x"), relation, [number("y")], 3) == [[]]


def test_a_hub_costs_no_more_paths_than_any_entity():
    data = graph({"train": ",".join(f"e{i} likes hub, e{i} knows e{i + 1}" for i in range(20_000))})
    paths = np.empty((kernels.MAX_PATHS, kernels.COLUMNS), np.int64)
    assert kernels.walk(index.build(data), data.entities.ids.index("e500"), paths) < 20


def test_drawn_rivals_estimate_the_sum_over_all_of_them():
    generator = torch.Generator().manual_seed(0)
    chances, terms = torch.rand(2, 120, generator=generator)
    chances[::3] = 0
    places, weights = network.draw_rivals(chances.add(0.2 * (chances > 0)).expand(20_000, -1), generator)
    assert (places % 3).all()
    estimate = (terms[places] * weights.exp()).sum(1).mean()
    assert estimate.item() == pytest.approx(terms[chances > 0].sum().item(), rel=0.01)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(LARGER, tmp_path_factory.mktemp("graph") / "run", settings=QUICK | GRAPH)


def test_it_beats_the_retriever_and_says_that_it_uses_old_facts(run):
    assert run.metrics["test_current"]["mrr"] > run.metrics["retriever"]["test_current"]["mrr"] + 0.1
    assert run.metrics["protocol"]["uses_old_facts"]
    assert json.loads((run.path / "state/2/graph/ranker.json").read_text())["first.weight"]
    assert run.evaluate()["test"] == run.metrics["test"]


def test_it_can_be_put_on_a_stored_retriever(run, tmp_path):
    plain = train(LARGER, tmp_path / "plain", settings=QUICK)
    assert plain.evaluate(GRAPH)["test"] == run.metrics["test"]
    named = {"reranker.name": "graph"}
    assert plain.evaluate(named)["test"] == plain.evaluate(named | {"reranker.k_rerank": 100})["test"]
    assert "reranker.name=graph" in refusal("predict", plain.path, "--head", "e1", "--relation", "knows", "--explain")


def test_changing_the_test_facts_changes_no_prediction(run):
    data, context = with_other_test_facts(small_demo(LARGER)), context_for(GRAPH)
    queries = [(entity, "knows", None) for entity in data.entities.ids[:40]]
    assert Predictor(states(data, context)[-1], data, context).answer(queries, 50, None, False) == run.answers(
        queries, top=50
    )


def test_explanations_are_paths_of_training_facts_in_names(run):
    data = small_demo(LARGER)
    names, relations = data.entities.names, data.relations.names
    steps = {
        text
        for session in data.sessions
        for h, r, t in session.train
        for text in (f"{names[h]} -[{relations[r]}]-> {names[t]}", f"{names[t]} <-[{relations[r]}]- {names[h]}")
    }
    (result,) = ckgc_json("predict", run.path, "--head", "e1", "--relation", "knows", "--explain")
    best = result["answers"][0]
    for path in best["paths"]:
        assert path["text"].startswith(names[data.entities.ids.index("e1")]) and path["text"].endswith(best["name"])
        assert sum(step in path["text"] for step in steps) == path["text"].count("[")
    assert (
        best["paths"][0]["text"] in ckgc("predict", run.path, "--head", "e1", "--relation", "knows", "--explain").stdout
    )


def test_with_too_few_validation_facts_the_retrievers_order_stands(demo):
    data, context = demo.first(1), context_for(GRAPH)
    figures = assess(states(data, context)[0], data, context, "test", {0: None})
    assert figures["published"] == figures["retriever"]["published"]


def test_the_lms_score_is_one_more_feature(run, tiny_lm):
    values = (
        lora_settings(tiny_lm())
        | GRAPH
        | {"reranker.name": "graph+lora", "reranker.graph_queries": 500, "reranker.k_rerank": 10}
    )
    data, context = small_demo(LARGER.replace("sessions=2", "sessions=1")), context_for(values)
    state = states(data, context)[0]
    alone = json.loads((run.path / "state/2/graph/ranker.json").read_text())
    assert len(json.loads(state.graph["ranker.json"])["mean"]) == len(alone["mean"]) + 1
    figures = assess(state, data, context, "test", all_sessions(data, context))
    assert figures["published"]["mrr"] > figures["retriever"]["published"]["mrr"]
