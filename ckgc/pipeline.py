"""One session, the same for `train`, `update` and a sweep's trial: a state and new facts in, a state out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import TYPE_CHECKING

from ckgc.context import Context
from ckgc.data.dataset import Dataset
from ckgc.evaluate.metrics import summarise
from ckgc.evaluate.targets import Targets, targets
from ckgc.parts import TENSORS, Parts, Tensors
from ckgc.rerank.windows import Reranker
from ckgc.retrieve import learner
from ckgc.retrieve.hooks import Lesson, Plugin
from ckgc.retrieve.learner import Retriever
from ckgc.retrieve.model import Model
from ckgc.retrieve.training import Validate
from ckgc.store import adapter_family, retriever_family

if TYPE_CHECKING:
    from ckgc.rerank.lora.reranker import LoraReranker

STOPPING_QUERIES = range(100, 2001)
STOPPING_SCORES_PER_FACT = 3000
"""Keeps a validation check cheaper than an epoch, also for a small session of a huge graph."""
WEIGHTS, GUIDANCE = f"weights{TENSORS}", f"guidance{TENSORS}"


@dataclass(frozen=True)
class State:
    """All that has been learned. Empty before session 0."""

    retriever: Parts = field(default_factory=dict)
    adapters: Parts = field(default_factory=dict)
    graph: Parts = field(default_factory=dict)

    @property
    def weights(self) -> Tensors:
        return self.retriever[WEIGHTS]

    def flat(self) -> Parts:
        return {f"{stage}/{name}": part for stage, parts in vars(self).items() for name, part in parts.items()}

    @classmethod
    def from_flat(cls, parts: Parts) -> "State":
        state = cls()
        for path, part in parts.items():
            stage, _, name = path.partition("/")
            if name:
                getattr(state, stage)[name] = part
        return state


def learn_session(state: State, data: Dataset, context: Context) -> State:
    """Learn the last session of `data`, given the state after the one before."""
    settings, session = context.settings, len(data.sessions) - 1
    with context.timed("retriever"):
        key = ("retriever", context.seed, session)
        retriever = context.store.fetch(
            retriever_family(settings, session), key, lambda: _retrieve(state.retriever, data, context)
        )

    def model_for(other: Dataset) -> Model:
        """The retriever that this session would have given with other training facts."""

        def weights() -> Parts:
            learned = _retrieve(state.retriever, other, context)
            return {name: part for name, part in learned.items() if name in (WEIGHTS, GUIDANCE)}

        held_out = ("held out", settings.reranker.held_out, *key)
        return model_of(context.store.fetch(retriever_family(settings, session), held_out, weights), context)

    adapters: Parts = {}
    if "lora" in settings.reranker.name:
        from ckgc.rerank.lora import reranker as lora

        with context.timed("adapters"):
            adapters = lora.learn(state.adapters, data, context, model_of(retriever, context), model_for)
    return with_graph_reranker(State(retriever, adapters), data, context)


def with_graph_reranker(state: State, data: Dataset, context: Context) -> State:
    """Fit the graph reranker, if the settings have one. It carries nothing from session to session."""
    settings = context.settings
    if "graph" not in settings.reranker.name:
        return state
    from ckgc.rerank.graph import reranker as graph

    def fit() -> Parts:
        return graph.learn(data, context, model_of(state.retriever, context), _lora(state, data, context))

    with context.timed("graph"):
        key = ("graph", context.seed, len(data.sessions), settings.reranker.model_dump())
        return State(state.retriever, state.adapters, context.store.fetch(adapter_family(settings), key, fit))


def model_of(retriever: Parts, context: Context) -> Model:
    weights = {name: tensor.to(context.device) for name, tensor in retriever[WEIGHTS].items()}
    if GUIDANCE not in retriever:
        return Model(context.settings.retriever, weights)
    from ckgc.larks.knowledge import Knowledge

    return Knowledge.restored(retriever[GUIDANCE], context.device).chosen_model(context.settings, weights)


def reranker_of(state: State, data: Dataset, context: Context) -> Reranker | None:
    if "graph" not in context.settings.reranker.name:
        return _lora(state, data, context)
    from ckgc.rerank.graph.reranker import GraphReranker

    return GraphReranker.restored(
        state.graph, data, context, model_of(state.retriever, context), _lora(state, data, context)
    )


def _lora(state: State, data: Dataset, context: Context) -> "LoraReranker | None":
    if "lora" not in context.settings.reranker.name:
        return None
    from ckgc.rerank.lora.reranker import LoraReranker

    return LoraReranker(state.adapters, data, context)


def _retrieve(before: Parts, data: Dataset, context: Context) -> Parts:
    old = Retriever(**{each.name: before.get(each.name + TENSORS, {}) for each in fields(Retriever)})
    validate = _validator(data, context)

    def train(guides: Callable[[Lesson], Sequence[Plugin]]) -> Retriever:
        return learner.learn(old, data, context.settings, context.seed, context.device, validate, guides)

    extra: Parts = {}
    if context.settings.guidance.name == "larks":
        from ckgc.larks.guidance import learn_guided

        new, extra[GUIDANCE] = learn_guided(train, before.get(GUIDANCE, {}), data, context)
    else:
        new = train(lambda lesson: ())
    return {each.name + TENSORS: getattr(new, each.name) for each in fields(Retriever)} | extra


def _validator(data: Dataset, context: Context) -> Validate | None:
    """MRR on a sample of this session's own validation facts, unless that would be too small to trust."""
    session = data.sessions[-1]
    count = min(
        STOPPING_QUERIES[-1], len(session.valid), STOPPING_SCORES_PER_FACT * len(session.train) // session.entities
    )
    if count not in STOPPING_QUERIES:
        return None

    @cache
    def sample() -> Targets:
        return targets(data, "fit", {len(data.sessions) - 1: count})

    def validate(weights: Tensors) -> float:
        ranks = sample().ranks(context.ranker(Model(context.settings.retriever, weights)))
        return summarise(ranks.current, sample().weights)["mrr"] or 0.0

    return validate
