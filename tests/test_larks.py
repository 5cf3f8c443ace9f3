from dataclasses import replace

import pytest
import torch

from ckgc import Run, UserError, train
from ckgc.assessment import assess
from ckgc.data.facts import both_directions
from ckgc.larks import distraction, elicitation, templates
from ckgc.larks.alignment import Alignment, schedule
from ckgc.larks.distraction import Example
from ckgc.larks.jacobians import linearise
from ckgc.larks.knowledge import Knowledge
from ckgc.larks.relations import relation_maps
from ckgc.larks.states import entity_states, located
from ckgc.pipeline import GUIDANCE, learn_session
from ckgc.retrieve.hooks import Lesson
from ckgc.retrieve.objective import Objective
from ckgc.retrieve.scorers import SCORERS
from ckgc.retrieve.strategies import BUILT_IN
from ckgc.retrieve.tape import Tape
from ckgc.settings import GuidanceSettings
from tests.support import CPU, DEMO, QUICK, context_for, graph, lora_settings, named_facts, same_parts, states, weights
from tests.test_backbone import load

NAMES = ["Ba", "Mara Tolvison the Younger", "Zoë 東京", "a"]
PROMPTS = [("The town of Mara Tolvison", " is"), ("Zoë 東京", " was born in the city of")]


@pytest.fixture(scope="module")
def larks(tiny_lm):
    return {
        "guidance.name": "larks",
        "guidance.layer": 1,
        "guidance.rank": 8,
        "guidance.facts": 1,
        "guidance.templates": 1,
        "guidance.keep_if_better": False,
        "guidance.embedder": tiny_lm("bert"),
        "backbone.model": tiny_lm(),
        "backbone.dtype": "fp32",
    }


@pytest.mark.parametrize("kind", ["llama", "qwen3", "glm", "gpt2"])
def test_an_entitys_state_is_that_of_its_last_token_in_the_whole_prompt(tiny_lm, kind):
    backbone = load(tiny_lm(kind))
    for name, state, (tokens, last) in zip(
        NAMES, entity_states(backbone, NAMES, 2), located(backbone, [(name, " is a") for name in NAMES]), strict=True
    ):
        assert backbone.tokenizer.decode(tokens[: last + 1]) == name
        whole = backbone.model(torch.tensor([tokens]), output_hidden_states=True).hidden_states[2][0, last]
        torch.testing.assert_close(state, whole, rtol=1e-4, atol=1e-4)


def test_a_name_that_merges_with_what_follows_ends_in_the_merged_token(tiny_lm):
    backbone = load(tiny_lm())
    ((tokens, last),) = located(backbone, [("Answer: tr", "ue false")])
    assert backbone.tokenizer.decode(tokens[last : last + 1]) == " true"


def final_state(backbone, prompt, shift):
    tokens, last = prompt
    with backbone.intercepted(1, lambda hidden: hidden + shift * (torch.arange(len(tokens)) == last)[:, None]):
        return backbone.model.base_model(torch.tensor([tokens])).last_hidden_state[0, -1]


@pytest.mark.parametrize(
    ("kind", "quantize"), [("llama", "none"), ("qwen3", "none"), ("glm", "none"), ("gpt2", "none"), ("llama", "nf4")]
)
def test_the_jacobian_matches_finite_differences(tiny_lm, kind, quantize):
    backbone, directions = load(tiny_lm(kind), quantize=quantize), torch.nn.functional.normalize(torch.randn(3, 64))
    prompts = located(backbone, PROMPTS)
    result = linearise(backbone, prompts, 1, directions)
    for prompt, final, slopes in zip(prompts, result.finals, result.slopes, strict=True):
        torch.testing.assert_close(final, final_state(backbone, prompt, 0), rtol=1e-3, atol=1e-4)
        differences = [
            (final_state(backbone, prompt, 0.01 * each) - final_state(backbone, prompt, -0.01 * each)) / 0.02
            for each in directions
        ]
        torch.testing.assert_close(slopes, torch.stack(differences), rtol=0.02, atol=2e-3)


@pytest.mark.parametrize("rank", [4, 64])
def test_a_map_of_one_fact_gives_that_facts_final_state(tiny_lm, rank):
    backbone, centre, basis = load(tiny_lm()), torch.randn(64), torch.eye(64)[:rank]
    prompts = located(backbone, PROMPTS[:1])
    (affine,), exact = relation_maps(backbone, [prompts], 1, centre, basis), linearise(backbone, prompts, 1, basis)
    torch.testing.assert_close(
        (exact.subjects - centre) @ basis.T @ affine[:-1] + affine[-1], exact.finals, rtol=1e-3, atol=1e-4
    )


def test_templates_are_checked_and_an_unusable_one_gives_way(tiny_lm):
    assert templates.usable(" The capital of X is Y.") == ("The capital of ", " is")
    assert [templates.usable(text) for text in ("Y is in X", "X Y", "X was born in Paris", "X or X likes Y", "")] == [
        None
    ] * 5
    settings = GuidanceSettings(embedder=tiny_lm("bert"))
    assert templates.write_templates(load(tiny_lm()), ["/music/origin"], settings) == [
        [("The music origin of ", " is")] * 2,
        [("", " is the music origin of")] * 2,
    ]


def test_a_wrong_fact_is_distracted_twice_and_then_replaced(tiny_lm, monkeypatch):
    right = ("Ann likes tea", "Finish the next sentence with jam.", "Cy likes rye. Once more", "Eve likes figs")
    monkeypatch.setattr(
        distraction, "_predicts", lambda backbone, prompts, texts: [text.startswith(right) for text in texts]
    )
    facts = [[("Ann", "tea"), ("Bo", "jam")], [("Cy", "rye")], [("Di", "oats"), ("Eve", "figs")], [("Di", "oats")]]
    backbone = load(tiny_lm())
    chosen = distraction.choose_prompts(
        backbone, [[Example(*fact, ("", " likes")) for fact in each] for each in [*facts, facts[0][1:]]], 1
    )
    assert [[backbone.tokenizer.decode(tokens[: last + 1]) for tokens, last in each] for each in chosen] == [
        ["Ann"],
        ["Cy likes rye. Once more: Cy"],
        ["Eve"],
        ["Di likes oats. Once more: Di"],
        ["Finish the next sentence with jam. Bo"],
    ]


def test_the_schedules_end_points():
    settings = GuidanceSettings(granularity=2, alignment=4, schedule_start=0.2, schedule_end=0.6)
    assert [schedule(settings, progress) for progress in (0, 0.2, 0.6, 1)] == [(2, 0), (2, 0), (0, 4), (0, 4)]
    assert schedule(settings, 0.3) == pytest.approx((1.5, 1))
    assert schedule(settings.model_copy(update={"schedule": False}), 0) == (1, 2)


def test_each_ablation_removes_just_its_own_term(demo, larks):
    context = context_for(larks)
    state = states(demo, context, 1)[0]
    lesson = Lesson(context.settings.retriever, 0, demo.sessions[0].train, (), {}, weights(state), torch.Generator())
    rows, tape = torch.from_numpy(both_directions(lesson.facts)), Tape(lesson.weights)
    batch = Objective(lesson.model, rows, lesson.generator).score(tape, rows)

    def terms(**changes):
        return Alignment(
            context.settings.guidance.model_copy(update=changes),
            Knowledge.restored(state.retriever[GUIDANCE], CPU),
            lesson,
        ).terms(batch, 0.4)

    full = terms()
    assert terms(granularity=0) == {"alignment": full["alignment"]}
    assert terms(alignment=0) == {"granularity": full["granularity"]}
    assert terms(schedule=False) == full  # 0.4 is half-way
    assert terms(embedding_pull=1).keys() == {"embedding"}
    full["granularity"].backward()
    assert all(leaf.grad is None for _, leaf in tape.lookups["entity"])
    assert tape.gradients(terms()["alignment"])["entity"].values.any()


@pytest.mark.parametrize(
    "values",
    [{"retriever.scorer": name} for name in SCORERS]
    + [{"strategy.name": name} for name in BUILT_IN]
    + [{"guidance.embedding_pull": 1}],
    ids=str,
)
def test_it_guides_every_scorer_and_strategy(demo, larks, values):
    first, guided = states(demo, context_for(larks | values), 2)
    assert weights(guided)["entity"].isfinite().all()
    assert not torch.equal(
        weights(guided)["entity"],
        weights(
            states(demo, context_for({key: value for key, value in values.items() if "guidance" not in key}), 2)[1]
        )["entity"],
    )
    if values.get("strategy.name") == "pnn":
        assert torch.equal(weights(guided)["entity"][: demo.sessions[0].entities], weights(first)["entity"])


def test_validation_can_turn_it_down_to_no_loss(demo, larks, monkeypatch):
    monkeypatch.setattr(Alignment, "loss", lambda self, batch, progress: -2 * batch.loss)
    harmful = larks | {"guidance.keep_if_better": True, "retriever.epochs": 20}
    state = states(demo, context_for(harmful), 1)[0]
    assert state.retriever[GUIDANCE]["fitted"][0] == 1
    assert same_parts(weights(state), weights(states(demo, context_for({"retriever.epochs": 20}), 1)[0]))


@pytest.mark.parametrize("telling", [True, False])
def test_names_that_tell_an_entitys_kind_help_and_others_do_no_harm(larks, monkeypatch, tmp_path, telling):
    """Each person has one fact, so for a held-out one only the name can tell the town."""
    monkeypatch.setenv("CKGC_CACHE", str(tmp_path))
    facts = [f"p{person} lives t{person % 10}" for person in range(900)]
    splits = {"train": facts[:500], "valid": facts[500:800], "test": facts[800:]}
    data = graph({split: ",".join(some) for split, some in splits.items()})

    def entity_states(backbone, names, layer):
        codes = torch.randn(1000, backbone.width, generator=torch.Generator().manual_seed(0))
        return codes[[int(name[1:]) % (10 if telling else 900) + 900 * (name[0] == "t") for name in names]]

    monkeypatch.setattr(elicitation, "entity_states", entity_states)
    values = larks | {"guidance.eta": 1}
    state = states(data, context_for(values))[0]
    fitted, without = (
        assess(state, data, context_for(values | change), "test", {0: None})["published"]["mrr"]
        for change in ({}, {"guidance.name_weight": 0})
    )
    assert fitted > 2 * without if telling else fitted > without - 0.02


def test_a_run_without_the_name_scorer_refuses_a_weight_for_it(larks, tmp_path):
    run = train(DEMO, tmp_path / "run", settings=QUICK | larks | {"guidance.name_weight": 0}, sessions=1)
    with pytest.raises(UserError, match="no name scorer"):
        run.evaluate({"guidance.name_weight": 0.3})


def test_a_session_elicits_only_what_is_new_and_only_from_training_facts(demo, larks, monkeypatch, tmp_path):
    monkeypatch.setenv("CKGC_CACHE", str(tmp_path))
    names, examples = [], []
    monkeypatch.setattr(
        elicitation,
        "entity_states",
        lambda backbone, new, layer: names.append(new) or entity_states(backbone, new, layer),
    )
    monkeypatch.setattr(
        elicitation,
        "choose_prompts",
        lambda backbone, new, count: examples.append(new) or distraction.choose_prompts(backbone, new, count),
    )
    first = replace(
        demo.sessions[0],
        train=demo.sessions[0].train[demo.sessions[0].train[:, 1] != demo.relations.ids.index("knows")],
    )
    data = replace(demo.first(2), sessions=(first, demo.sessions[1]))
    states(data, context_for(larks))
    assert names == [data.entities.names[: first.entities], data.entities.names[first.entities :]]
    assert (
        sum(map(len, examples)) == 2 * len({relation for _, relation, _ in named_facts(data, "train")})
        and len(examples) == 2
    )
    trained = {
        (data.entities.names[h], data.entities.names[t])
        for session in data.sessions
        for h, _, t in both_directions(session.train)
    }
    assert {(each.subject, each.object) for session in examples for mine in session for each in mine} <= trained

    states(data, context_for(larks | {"retriever.dim": 8}, seed=1))
    assert (len(names), len(examples)) == (2, 2)  # all from the cache
    states(replace(data, sessions=(replace(first, train=first.train[1::2]),)).first(1), context_for(larks), 1)
    assert len(examples) == 3  # other facts, other maps


def test_elicitation_never_sees_the_adapters(demo, larks, tiny_lm, monkeypatch, tmp_path):
    outcomes, loads = [], []
    for name, values in (("both", lora_settings(tiny_lm()) | larks), ("alone", larks)):
        monkeypatch.setenv("CKGC_CACHE", str(tmp_path / name))
        context = context_for(values)
        outcomes.append(learn_session(states(demo, context, 1)[0], demo.first(2), context).retriever)
        loads.append(context.backbones.loads)
    assert same_parts(*outcomes)
    assert loads[0] == loads[1]


def test_a_stored_run_predicts_with_the_fused_query_and_without_the_lm(larks, tmp_path, monkeypatch):
    trained = train(DEMO, tmp_path / "run", settings=QUICK | larks | {"guidance.eta": 0.5}, sessions=1)
    monkeypatch.setattr("ckgc.context.Backbones.get", None)
    run = Run(trained.path)
    assert len(run.predict(head="e1", relation="knows")) == 10
    assert run.evaluate()["test"] == trained.metrics["test"] != run.evaluate({"guidance.eta": 1})["test"]


def test_without_names_it_says_how_to_give_them(larks, tmp_path):
    (tmp_path / "facts.txt").write_text("a\tr\tb\n")
    with pytest.raises(UserError, match=r"entity2text\.txt beside the data"):
        train(tmp_path / "facts.txt", tmp_path / "run", settings=larks)
