"""The training loop of one session."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ckgc.errors import DivergedError
from ckgc.parts import Tensors
from ckgc.retrieve.hooks import Plugin, Pull, Stage, Strategy
from ckgc.retrieve.model import TABLES
from ckgc.retrieve.objective import Objective
from ckgc.retrieve.optimizers import DenseAdam, Optimizer, RowAdagrad
from ckgc.retrieve.tape import Gradient, Tape
from ckgc.terminal import track

Validate = Callable[[Tensors], float]


class Trainer:
    """Trains `strategy.lesson.weights` and `accumulators` in place."""

    def __init__(
        self, strategy: Strategy, guides: Sequence[Plugin], accumulators: Tensors, validate: Validate | None
    ) -> None:
        self.strategy, self.lesson, self.validate = strategy, strategy.lesson, validate
        self.settings, self.weights = self.lesson.settings, self.lesson.weights
        self.plugins = [strategy, *guides]
        self.accumulators = accumulators
        self.optimizer: Optimizer = (
            RowAdagrad(self.weights, accumulators)
            if self.settings.optimizer == "adagrad"
            else DenseAdam({table: self.weights[table] for table in TABLES})
        )
        self.network = [weight for name, weight in self.weights.items() if name.startswith("network.")]
        groups = [group for plugin in self.plugins for group in plugin.parameters()]
        if self.network:
            groups.append({"params": self.network, "lr": self.settings.network_learning_rate})
        self.dense = [weight for group in groups for weight in group["params"]]
        self.adam = torch.optim.Adam(groups, fused=True) if groups else None

    def train(self) -> None:
        for stage in self.strategy.stages():
            if len(stage.facts):
                self._train_stage(stage)
        for weight in self.network:
            weight.requires_grad_(False)
        self.weights.update(self._settled())

    def _train_stage(self, stage: Stage) -> None:
        objective = Objective(self.lesson.model, self.lesson.rows(stage.facts), self.lesson.generator)
        for weight in self.network:
            weight.requires_grad_(not any(stage.frozen.values()))
        trained = [*(self.weights[table] for table in TABLES), *self.accumulators.values(), *self.dense]
        best_score, best, checks_since = -1.0, list[Tensor](), 0
        for epoch in track(range(stage.epochs), f"Session {self.lesson.session}: retriever"):
            self._train_epoch(stage, objective, epoch / max(stage.epochs - 1, 1))
            self.strategy.end_epoch()
            last = epoch + 1 == stage.epochs
            due = bool(best) if last else (epoch + 1) % self.settings.check_every == 0
            if self.validate and self.settings.patience and due:
                score = self.validate(self._settled())
                checks_since += 1
                if score > best_score - self.settings.tolerance:
                    best_score, checks_since = max(score, best_score), 0
                    best = [] if last else [weight.detach().clone() for weight in trained]
                if checks_since >= self.settings.patience:
                    break
        if best:
            for weight, saved in zip(trained, best, strict=True):
                weight.data.copy_(saved)

    def _train_epoch(self, stage: Stage, objective: Objective, progress: float) -> None:
        settings, scorer = self.settings, objective.model.scorer
        # A row's penalty for the whole epoch is spread evenly over its visits.
        per_visit = {table: 1 / visits[:, None] for table, visits in objective.expected_visits().items()}
        scale = len(objective.rows) * (settings.negatives + 1) if settings.penalty_scale == "step" else 1
        pulls = [
            (pull, pull.weight * (2 * scale * per_visit[pull.table][: len(pull.weight)]))
            for pull in self.strategy.pulls()
        ]
        n3 = {
            table: 3 * settings.n3 * uses * objective.counts[table][:, None] * per_visit[table]
            for table, uses in zip(TABLES, (2, 1), strict=True)
        }
        total = torch.zeros((), device=objective.rows.device)
        for rows in objective.batches():
            tape = Tape(self.weights, [plugin.offset for plugin in self.plugins])
            batch = objective.score(tape, rows)
            with objective.autocast():
                terms = [term for plugin in self.plugins if (term := plugin.loss(batch, progress)) is not None]
            total += batch.loss.detach()
            gradients = self.strategy.adjust(tape.gradients(sum(terms, batch.loss)), objective)
            for table, gradient in gradients.items() if settings.n3 else ():
                weight = n3[table][gradient.ids] * gradient.visits[:, None]
                gradient.values.addcmul_(scorer.n3_gradient(table, gradient.rows), weight)
            for pull, weight in pulls:
                _add_pull(gradients[pull.table], pull, weight)
            if settings.inverse == "negated":
                gradients["relation"] = gradients["relation"].mirrored(self.weights["relation"])
            for table, frozen in stage.frozen.items():
                gradients[table] = gradients[table].from_row(frozen)
            self.optimizer.step(gradients, settings.learning_rate * (1 - settings.decay * progress))
            if self.adam:
                self.adam.step()
                self.adam.zero_grad()
        if not total.isfinite():
            raise DivergedError(f"The retriever's loss is {total.item()}. Lower retriever.learning_rate.")

    @torch.no_grad()
    def _settled(self) -> Tensors:
        """The weights with the plugins' offsets folded in."""
        settled = dict(self.weights)
        for table in TABLES:
            ids = torch.arange(len(settled[table]), device=settled[table].device)
            for plugin in self.plugins:
                if (shift := plugin.offset(table, ids)) is not None:
                    settled[table] = settled[table] + shift
        return settled


def _add_pull(gradient: Gradient, pull: Pull, weight: Tensor) -> None:
    count = int(torch.searchsorted(gradient.ids, len(weight)))
    ids, rows = gradient.ids[:count], gradient.rows[:count]
    weight = weight.index_select(0, ids) * gradient.visits[:count, None]
    if pull.anchor is None:
        gradient.values[:count].addcmul_(rows, weight)
        return
    way_back = pull.anchor.index_select(0, ids).sub_(rows)
    if pull.huber is not None:
        way_back.clamp_(-pull.huber, pull.huber)
    gradient.values[:count].addcmul_(way_back, weight, value=-1)
