"""Optimizers for the two tables."""

from typing import Protocol

import torch

from ckgc.parts import Tensors
from ckgc.retrieve.tape import Gradients

ADAGRAD_START = 1e-20
"""Where the accumulators start. It does the work of an epsilon without a pass of its own."""


class Optimizer(Protocol):
    def step(self, gradients: Gradients, learning_rate: float) -> None: ...


class RowAdagrad:
    """Adagrad on the touched rows. Its accumulators last, so a well-trained row takes small steps."""

    def __init__(self, weights: Tensors, accumulators: Tensors) -> None:
        self.weights, self.accumulators = weights, accumulators

    def step(self, gradients: Gradients, learning_rate: float) -> None:
        for table, gradient in gradients.items():
            ids, squares = gradient.ids, gradient.values.square()
            self.accumulators[table].index_add_(0, ids, squares)
            step = torch.index_select(self.accumulators[table], 0, ids, out=squares).rsqrt_()
            self.weights[table].index_add_(0, ids, step.mul_(gradient.values).mul_(-learning_rate))


class DenseAdam:
    def __init__(self, tables: Tensors) -> None:
        self.tables = tables
        self.dense = {name: torch.zeros_like(table) for name, table in tables.items()}
        self.adam = torch.optim.Adam(tables.values(), fused=True)

    def step(self, gradients: Gradients, learning_rate: float) -> None:
        for name, gradient in gradients.items():
            self.tables[name].grad = self.dense[name].zero_().index_add_(0, gradient.ids, gradient.values)
        self.adam.param_groups[0]["lr"] = learning_rate
        self.adam.step()
        self.adam.zero_grad()
