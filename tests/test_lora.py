import copy

import numpy as np
import peft
import pytest
import torch
import transformers

from ckgc import parts
from ckgc.assessment import all_sessions, assess
from ckgc.data.facts import both_directions, fact_keys
from ckgc.pipeline import model_of
from ckgc.rerank import fusion
from ckgc.rerank.lora import schema, stability
from ckgc.rerank.lora.adapters import SCHEMA, SESSION, Layers
from ckgc.rerank.lora.examples import training_examples
from ckgc.rerank.lora.judge import Judge
from ckgc.rerank.lora.prompts import Prompts
from ckgc.rerank.lora.reranker import LoraReranker
from ckgc.rerank.lora.training import AdapterTrainer
from ckgc.rerank.ranks import Placed
from ckgc.rerank.windows import Windows
from ckgc.settings import RerankerSettings
from ckgc.store import FolderStore
from tests.support import context_for, graph, lora_settings, same_parts, states

NO_TYPES = np.empty((0, 2), np.int64)
QUERIES = np.array([[3, 0], [5, 3], [9, 2], [3, 1]])
CANDIDATES = np.array([[1, 2, 7], [4, 8, -1], [11, 12, 13], [0, 20, 21]])


@pytest.fixture(scope="module")
def trained(demo, tiny_lm):
    context = context_for(lora_settings(tiny_lm()))
    before = copy.deepcopy(context.backbone.model.state_dict())
    return context, states(demo, context), before


def windows_of(session):
    return Windows(QUERIES, np.full(4, session), CANDIDATES, np.where(CANDIDATES >= 0, 0, -np.inf).astype(np.float32))


def test_the_backbone_and_old_session_adapters_are_bit_identical_after_training(trained):
    context, (first, _, last), before = trained
    assert same_parts(dict(context.backbone.model.state_dict()), dict(before))
    assert not any(weight.requires_grad for weight in context.backbone.model.parameters())
    assert same_parts(
        first.adapters["session-0/adapter_model.safetensors"], last.adapters["session-0/adapter_model.safetensors"]
    )
    assert not same_parts(
        first.adapters["schema/adapter_model.safetensors"], last.adapters["schema/adapter_model.safetensors"]
    )


def test_the_schema_update_lies_in_its_basis(trained):
    context, (*_, last), _ = trained
    layers, basis = Layers(context.backbone, context.settings.reranker), last.adapters["schema.safetensors"]["basis"]
    for (a, b), (_, lifted) in zip(
        layers.restored(last.adapters, SCHEMA).values(), layers.schema(basis, None, None).values(), strict=True
    ):
        update = b @ a
        assert update.norm() > 0
        torch.testing.assert_close(lifted @ (lifted.T @ update), update)


def test_the_schema_update_survives_a_wider_basis(trained):
    layers = Layers(trained[0].backbone, trained[0].settings.reranker)
    wide = torch.linalg.qr(torch.randn(16, 3, dtype=torch.double)).Q
    narrow = wide @ torch.linalg.qr(torch.randn(3, 2, dtype=torch.double)).Q
    old = {path: (torch.randn_like(a), b) for path, (a, b) in layers.schema(narrow, None, None).items()}
    for path, (a, b) in layers.schema(wide, old, narrow).items():
        torch.testing.assert_close(b @ a, old[path][1] @ old[path][0])


def test_the_energy_threshold_worked_by_hand():
    columns = np.diag([3.0, 2.0, 1.0])  # 9, 13 and 14 fourteenths
    assert [schema.dominant_directions(columns, energy, 32).shape[1] for energy in (0.6, 0.7, 0.93, 1)] == [1, 2, 3, 3]
    assert schema.dominant_directions(columns, 1, 2).shape[1] == 2


def test_relation_statistics_worked_by_hand():
    features = schema.relation_features(graph({"train": "a r b, c r b, b s d"}).sessions[0].train)
    np.testing.assert_allclose(features[0], [2 / 3, np.log(2), np.log(4), 1, 1, 1 / 3, np.log(2)])


def test_stabilised_gradients_have_the_ewc_term_and_are_orthogonal_to_the_history():
    a, b = torch.ones(1, 2, requires_grad=True), torch.ones(2, 1, requires_grad=True)
    (a.sum() + b.sum()).backward()
    history = stability.merged_history({}, [{"layer": torch.tensor([3.0, 0, 0, 0])}] * 2, rank=4)
    assert history["layer"].shape == (4, 1)
    stability.stabilise({"layer": (a, b)}, {"layer": torch.zeros(4)}, {"layer": torch.tensor([1.0, 2, 0, 0])}, history)
    assert stability.gradients({"layer": (a, b)})["layer"].tolist() == [0, 5, 1, 1]


def train(demo, context, history=None, on_step=lambda trainer: None):
    settings, layers = context.settings.reranker, Layers(context.backbone, context.settings.reranker)
    with layers.attached({SESSION: layers.new_session(0)}) as live:
        judge = Judge(context.backbone, Prompts(demo, settings, NO_TYPES))
        judge.scores(QUERIES, CANDIDATES)
        trainer = AdapterTrainer(judge, live, settings, QUERIES, CANDIDATES, 0)
        trainer.optimizer.register_step_pre_hook(lambda *_: on_step(trainer))
        trainer.train(history or {})
    return trainer


def test_after_the_warm_up_every_step_is_orthogonal_to_the_history(demo, tiny_lm, trained):
    history, overlaps = trained[1][0].adapters["history.safetensors"], []

    def measure(trainer):
        overlaps.append(
            max(
                float((each @ history[path]).norm() / each.norm())
                for path, each in stability.gradients(trainer.session).items()
            )
        )

    train(demo, context_for(lora_settings(tiny_lm()) | {"reranker.epochs": 10}), history, measure)
    assert min(overlaps[:3]) > 0.01
    assert max(overlaps[3:]) < 1e-4


@pytest.mark.parametrize(
    "backbone",
    [
        {},
        {"backbone.dtype": "bf16", "backbone.checkpointing": True},
        {"backbone.dtype": "bf16", "backbone.quantize": "nf4"},
    ],
)
def test_the_loss_falls_also_after_an_evaluation(demo, tiny_lm, backbone):
    losses = train(
        demo, context_for(lora_settings(tiny_lm()) | {"reranker.epochs": 12, "reranker.lambda_ewc": 0} | backbone)
    ).losses
    assert losses[-1] < 0.3 * losses[0]


def test_running_out_of_memory_retries_in_smaller_pieces_with_the_same_result(demo, tiny_lm, monkeypatch):
    context = context_for(lora_settings(tiny_lm()) | {"reranker.dropout": 0.3})
    gradients = []
    train(demo, context, on_step=lambda trainer: gradients.append(stability.gradients(trainer.session)))
    scores = context.backbone.scores

    def small_card(packs):
        if torch.is_grad_enabled() and sum(pack.tokens.size for pack in packs) > 60:
            raise torch.OutOfMemoryError
        return scores(packs)

    monkeypatch.setattr(context.backbone, "scores", small_card)
    trainer = train(demo, context, on_step=lambda trainer: gradients.append(stability.gradients(trainer.session)))
    assert trainer.judge.token_budget < 100
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_plain_peft_loads_the_adapters_and_gets_the_same_scores(demo, trained, tmp_path):
    context, (*_, last), _ = trained
    parts.write_folder(last.adapters, tmp_path)
    folder = context.settings.backbone.model
    model = peft.PeftModel.from_pretrained(
        transformers.AutoModelForCausalLM.from_pretrained(folder), tmp_path / "schema", "schema"
    )
    model.load_adapter(tmp_path / "session-1", "session")
    model.base_model.set_adapter(["schema", "session"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    true, false = (tokenizer(text).input_ids[0] for text in (" true", " false"))
    texts = Prompts(demo, context.settings.reranker, NO_TYPES).write(QUERIES, CANDIDATES)
    logits = torch.stack(
        [model.eval()(**tokenizer(text, return_tensors="pt")).logits[0, -1] for text in texts]
    ).detach()
    reranker = LoraReranker(last.adapters, demo, context)
    np.testing.assert_allclose(
        reranker.lm_scores(windows_of(1))[CANDIDATES >= 0], logits[:, true] - logits[:, false], atol=1e-4
    )
    assert not np.allclose(reranker.lm_scores(windows_of(1)), reranker.lm_scores(windows_of(2)), atol=0.01)


def test_the_prompts():
    data = graph({"train": "{x} likes b"})
    compact, paper = (
        Prompts(data, RerankerSettings(prompt=prompt), np.array([[1, 0]])) for prompt in ("compact", "paper")
    )
    assert compact.write(np.array([[1, 0], [0, 1]]), np.array([[0, -1], [1, -1]])) == [
        "True or false?\nRelation: likes\nHead: {x}\nTail: b?",
        "True or false?\nRelation: likes\nTail: b\nHead: {x}?",
    ]
    (text,) = paper.write(np.array([[1, 0]]), np.array([[0]]))
    assert "head entity {x} and relation likes, is b a plausible tail entity" in text


def test_the_lm_trains_on_facts_that_the_retriever_of_its_negatives_never_saw(demo, trained):
    context, (first, *_), _ = trained
    data, model, seen = demo.first(1), model_of(first.retriever, context), []
    queries, candidates = training_examples(
        data, context, model, lambda rest: seen.append(rest.sessions[0].train) or model
    )
    facts = [fact_keys(np.column_stack([queries, candidates[:, place]])) for place in range(4)]
    trained_on, by_the_second = (fact_keys(both_directions(each)) for each in (data.sessions[0].train, seen[0]))
    assert len(queries) == 28
    assert np.isin(facts[0], trained_on).all() and not np.isin(facts[0], by_the_second).any()
    assert not np.isin(facts[1:], trained_on).any()


@pytest.mark.parametrize(("signal", "least", "most"), [(0.0, 0, 0.1), (-2.0, 0, 0), (2.0, 0.55, 0.8)])
def test_the_fusion_weight_follows_what_the_lm_knows(signal, least, most):
    random, is_answer = np.random.default_rng(0), np.tile(np.arange(8) == 3, (2000, 1))
    retriever, lm = (strength * is_answer + random.normal(size=is_answer.shape) for strength in (1.0, signal))
    placed = Placed(
        Windows(np.zeros((2000, 2)), np.zeros(2000), is_answer, retriever), np.arange(2000), is_answer, ~is_answer
    )
    assert least <= fusion.fit_weight(placed, lm) <= most


def valid_figures(demo, context):
    data = demo.first(2)
    return assess(states(data, context)[-1], data, context, "valid", all_sessions(data, context))


@pytest.mark.parametrize(
    "change",
    [
        {"strategy.beta": 20},
        {"strategy.lambda_h": 3},
        {"reranker.tau_sch": 0.5},
        {"reranker.lambda_ewc": 1e6},
        {"reranker.k_ret": 60},
        {"reranker.k_rerank": 12},
    ],
    ids=str,
)
def test_each_of_the_six_parameters_changes_the_result_at_a_fixed_fusion_weight(
    demo, tiny_lm, tmp_path_factory, change
):
    store = FolderStore.on_disk(tmp_path_factory.getbasetemp() / "stages")
    values = lora_settings(tiny_lm()) | {"reranker.fusion": 0.9, "reranker.k_rerank": 10, "reranker.epochs": 2}
    base, changed = (
        valid_figures(demo, context_for(each, store=store))["published"]["mrr"] for each in (values, values | change)
    )
    assert base != changed


@pytest.mark.parametrize(
    ("ablation", "files"),
    [
        ({"reranker.schema_adapter": False}, ["session-0", "session-1"]),
        ({"reranker.session_adapter": False}, ["schema"]),
        ({"reranker.history_rank": 0}, ["schema", "session-0", "session-1"]),
        ({"reranker.lambda_ewc": 0}, ["schema", "session-0", "session-1"]),
    ],
    ids=str,
)
def test_each_ablation_changes_the_lms_scores(demo, tiny_lm, trained, ablation, files):
    context = context_for(lora_settings(tiny_lm()) | ablation)
    ablated, full = states(demo, context, 2)[-1].adapters, trained[1][1].adapters
    assert {name.partition("/")[0] for name in ablated if "/" in name} == set(files)
    scores = (
        LoraReranker(*each).lm_scores(windows_of(1)) for each in ((ablated, demo, context), (full, demo, trained[0]))
    )
    assert not np.allclose(*scores, atol=1e-4)


def test_a_fusion_weight_of_zero_is_the_retriever_and_a_miss_counts_as_zero(demo, tiny_lm):
    values = lora_settings(tiny_lm()) | {"reranker.fusion": 0, "reranker.max_train_queries": 0}
    figures = valid_figures(demo, context_for(values))
    assert figures["published"] == figures["retriever"]["published"]
    assert figures["recall"]["k_rerank"] < figures["recall"]["k_ret"] < 1
    missing = valid_figures(demo, context_for(values | {"reranker.miss_behind_k_ret": True, "reranker.k_ret": 5}))
    assert missing["published"]["hits@10"] == pytest.approx(missing["recall"]["k_ret"])
    assert missing["published"]["mrr"] < figures["published"]["mrr"]


def test_adapters_and_scores_serve_every_smaller_k_rerank_and_every_tau_with_the_same_ranks(demo, tiny_lm, tmp_path):
    values, store = (
        lora_settings(tiny_lm()) | {"reranker.k_scored": 10, "reranker.fusion": None, "reranker.tau_sch": 1},
        FolderStore.on_disk(tmp_path),
    )
    valid_figures(demo, context_for(values | {"reranker.k_rerank": 10}, store=store))
    other = values | {"reranker.k_rerank": 3, "reranker.tau_sch": 0.9999999}
    context = context_for(other, store=store)
    tokens = context.backbone.tokens_run
    shared = valid_figures(demo, context)
    assert context.backbone.tokens_run == tokens
    assert shared == valid_figures(demo, context_for(other))
