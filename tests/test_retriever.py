import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from ckgc.assessment import all_sessions, assess
from ckgc.data.facts import both_directions
from ckgc.retrieve import learner, losses
from ckgc.retrieve.matches import Distance
from ckgc.retrieve.model import Model, fact_counts
from ckgc.retrieve.objective import Objective
from ckgc.retrieve.optimizers import ADAGRAD_START, RowAdagrad
from ckgc.retrieve.scorers import SCORERS
from ckgc.retrieve.tape import Tape
from ckgc.settings import NoiseSettings
from tests.support import CPU, context_for, graph, same_parts, small_demo, states, weights


def fresh(data, **values):
    settings = context_for(
        {f"retriever.{key}": value for key, value in ({"init_scale": 0.3} | values).items()}
    ).settings.retriever
    model = Model(settings, learner.untrained(settings, {}, data, 0, CPU))
    rows = torch.from_numpy(both_directions(data.sessions[0].train))
    model.weights["entity.count"] = fact_counts(rows, model.weights)["entity"]
    return model, rows


@given(
    modulus=st.booleans(),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 20), st.integers(1, 40), st.integers(1, 70)),
)
def test_the_fused_distances_and_their_gradients_match_the_plain_formula(modulus, shape):
    groups, rows, columns, half = shape
    torch.manual_seed(0)
    inputs = [torch.randn(groups, count, 2 * half, requires_grad=True) for count in (rows, columns)]
    inputs[1].data[:, 0] = inputs[0].data[:, 0]  # a distance of 0, where the modulus has no slope
    upstream, match = torch.randn(groups, rows, columns), Distance(modulus)
    fused, plain = match.grid(*inputs), match.plain_grid(*inputs)
    torch.testing.assert_close(fused, plain, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(
        torch.autograd.grad(fused, inputs, upstream), torch.autograd.grad(plain, inputs, upstream), rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize(
    ("scorer", "relation", "expected"),
    [
        ("distmult", [2, 0, 1, 1], 2 * 1 * 1 + 3 * 1 * 0 + 4 * 1 * 2),
        ("complex", [0, 1, 1, 0], (-2 * 1 + 1 * 1) + (3 * 0 + 4 * 2)),  # (1 + 2i) i = −2 + i
        ("transe", [1, 0, -3, 0], -(1 + 1 + 0 + 2)),
        (
            "rotate",
            [torch.pi / 20, 0],
            -(17**0.5 + 5**0.5),
        ),  # (1 + 3i) i = −3 + i, against 1 + 0i; 2 + 4i against 1 + 2i
    ],
)
def test_scores_worked_by_hand(scorer, relation, expected):
    settings = context_for(
        {"retriever.scorer": scorer, "retriever.dim": 4, "retriever.self_answers": False}
    ).settings.retriever
    model = Model(
        settings, {"entity": torch.tensor([[1.0, 2, 3, 4], [1, 1, 0, 2]]), "relation": torch.tensor([relation]).float()}
    )
    assert model.scores(torch.tensor([[0, 0]]), 2)[0, 1].item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize("normalize", [False, True])
def test_scoring_one_fact_agrees_with_scoring_all(demo, scorer, normalize):
    model, rows = fresh(demo, scorer=scorer, normalize=normalize, self_answers=False)
    among_all = model.scores(rows, len(demo.entities)).gather(1, rows[:, 2:])[:, 0]
    torch.testing.assert_close(model.plausibility(rows), among_all, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize("loss", ["softmax", "margin", "adversarial"])
def test_every_scorer_learns_with_every_loss(scorer, loss):
    demo = small_demo("demo:entities=160,facts=1500,sessions=1")

    def mrr(epochs):
        context = context_for(
            {
                "retriever.scorer": scorer,
                "retriever.loss": loss,
                "retriever.epochs": epochs,
                "retriever.margin": 3,
                "retriever.dim": 32,
                "retriever.n3": 0.01,
            }
        )
        return assess(states(demo, context, 1)[0], demo.first(1), context, "test", {0: None})["published"]["mrr"]

    assert mrr(15) > 2 * mrr(0)


def test_losses_worked_by_hand():
    answer, negatives = torch.tensor([1.0]), torch.tensor([[0.0, 2.0]])
    assert losses.softmax(answer, negatives).item() == pytest.approx(1.407606)  # log(e + 1 + e²) − 1
    assert losses.margin(answer, negatives, 3).item() == pytest.approx(3)
    assert losses.adversarial(answer, negatives, 0).item() == pytest.approx(
        0.313262 + 0.119203 * 0.693147 + 0.880797 * 2.126928
    )


@pytest.mark.parametrize("group", [None, 7])
def test_with_all_entities_as_negatives_the_gradient_is_that_of_a_plain_softmax(demo, group):
    model, rows = fresh(demo.first(1), negatives=10_000, negative_group=group)
    tape = Tape(model.weights)
    loss = Objective(model, rows, torch.Generator()).score(tape, rows[:50]).loss
    entities, relations = (model.weights[table].clone().requires_grad_() for table in ("entity", "relation"))
    plain = F.cross_entropy(
        model.scorer.query(entities[rows[:50, 0]], relations[rows[:50, 1]], {}) @ entities.T,
        rows[:50, 2],
        reduction="sum",
    )
    plain.backward()
    torch.testing.assert_close(loss, plain)
    for gradient, dense in zip(tape.gradients(loss).values(), (entities.grad, relations.grad), strict=True):
        torch.testing.assert_close(
            torch.zeros_like(dense).index_add(0, gradient.ids, gradient.values), dense, rtol=1e-4, atol=1e-5
        )


def test_sampled_negatives_estimate_the_whole_softmax(demo):
    def mean_loss(negatives):
        model, rows = fresh(demo.first(1), negatives=negatives, init_scale=0.5)
        objective = Objective(model, rows, torch.Generator().manual_seed(0))
        return sum(objective.score(Tape(model.weights), rows).loss.item() for _ in range(20)) / 20 / len(rows)

    assert mean_loss(48) == pytest.approx(mean_loss(10_000), abs=0.02)


def test_n3_gradient_is_that_of_the_cubed_moduli():
    rows = torch.randn(5, 8, requires_grad=True)
    torch.view_as_complex(rows.view(5, 4, 2)).abs().pow(3).sum().backward()
    scorer = SCORERS["complex"](context_for().settings.retriever)
    torch.testing.assert_close(3 * scorer.n3_gradient("entity", rows.detach()), rows.grad, rtol=1e-3, atol=1e-3)


def test_adagrad_on_touched_rows_is_pytorchs_and_leaves_the_others():
    ours = {"entity": torch.randn(6, 4)}
    start, theirs = ours["entity"].clone(), ours["entity"].clone().requires_grad_()
    optimizer, reference = (
        RowAdagrad(ours, {"entity": torch.full((6, 4), ADAGRAD_START)}),
        torch.optim.Adagrad([theirs], 0.1),
    )
    for ids in map(torch.tensor, ([0, 2, 2], [2, 3])):
        tape = Tape(ours)
        optimizer.step(tape.gradients(tape.rows("entity", ids).sin().sum()), 0.1)
        reference.zero_grad()
        theirs[ids].sin().sum().backward()
        reference.step()
    torch.testing.assert_close(ours["entity"], theirs.detach())
    assert torch.equal(ours["entity"][[1, 4, 5]], start[[1, 4, 5]])


@pytest.mark.parametrize("scorer", ["transe", "rotate"])
def test_with_a_negated_inverse_a_fact_scores_alike_from_both_ends(demo, scorer):
    context = context_for(
        {"retriever.scorer": scorer, "strategy.name": "lkge", "retriever.learning_rate": 0.01}, "transe-200"
    )
    model = Model(context.settings.retriever, weights(states(demo, context)[-1]))
    forwards, backwards = model.plausibility(torch.from_numpy(both_directions(demo.sessions[2].train))).chunk(2)
    torch.testing.assert_close(forwards, backwards, rtol=1e-4, atol=1e-4)


def test_a_querys_own_entity_comes_last_or_first_as_the_relation_loops():
    data = graph({"train": "a is a, b is b, a likes b, b likes c"})
    context = context_for()
    scores = Model(context.settings.retriever, weights(states(data, context)[0])).scores(
        torch.tensor([[2, 0], [2, 2]]), 3
    )
    assert (scores[0].argmax(), scores[1].argmin()) == (2, 2)


def test_early_stopping_keeps_the_best_weights(demo):
    seen = []

    def validate(current):
        seen.append(current["entity"].clone())
        return [0.1, 0.3, 0.2, 0.2][len(seen) - 1]

    settings = context_for({"retriever.epochs": 50, "retriever.check_every": 1, "retriever.patience": 2}).settings
    learned = learner.learn(learner.Retriever(), demo.first(1), settings, 0, CPU, validate)
    assert len(seen) == 4
    assert torch.equal(learned.weights["entity"], seen[1])


def test_the_seed_decides_everything(demo):
    first, again, other = (states(demo, context_for(seed=seed))[-1].flat() for seed in (0, 0, 1))
    assert same_parts(first, again)
    assert not same_parts(first, other)


def test_noise_withholds_and_inverts_its_share():
    data = small_demo("demo:entities=800,sessions=1")
    clean = {tuple(fact) for fact in data.sessions[0].train}
    assert len(learner.training_facts(data, 0, NoiseSettings(missing=0.2))) / len(clean) == pytest.approx(0.8, abs=0.02)
    assert {tuple(fact[::-1]) for fact in learner.training_facts(data, 0, NoiseSettings(inverted=1))} == clean


def test_the_default_learns_the_demos_regularities():
    data, context = (
        small_demo("demo"),
        context_for(
            {"retriever.dim": 128, "retriever.epochs": 12, "retriever.negatives": 512, "retriever.min_steps": 16}
        ),
    )
    assert (
        assess(states(data, context)[-1], data, context, "test", all_sessions(data, context))["published"]["mrr"] > 0.25
    )
