"""Small graphs and settings that the tests share."""

import json

import numpy as np
import pyarrow as pa
import torch
from typer.testing import CliRunner

from ckgc.cli import app
from ckgc.context import Backbones, Context
from ckgc.data.dataset import Dataset
from ckgc.data.growth import Growth
from ckgc.data.load import load
from ckgc.data.settings import DataSettings
from ckgc.pipeline import State, learn_session
from ckgc.presets import resolve

CPU = torch.device("cpu")
DEMO = "demo:entities=160,facts=1500"
QUICK = {
    "retriever.dim": 16,
    "retriever.epochs": 3,
    "retriever.sparse_boost": 1,
    "retriever.min_steps": 4,
    "retriever.negatives": 32,
    "retriever.precision": "fp32",
}
BACKBONES = Backbones()


def small_demo(name=DEMO):
    return load(name, DataSettings())


def lora_settings(model):
    return {
        "backbone.model": model,
        "backbone.dtype": "fp32",
        "reranker.name": "lora",
        "reranker.prompt": "compact",
        "reranker.k_ret": 20,
        "reranker.k_rerank": 5,
        "reranker.negatives": 3,
        "reranker.batch_size": 4,
        "reranker.max_train_queries": 28,
        "reranker.max_fit_queries": 30,
        "reranker.learning_rate": 0.01,
        "reranker.schema_learning_rate": 0.005,
        "reranker.fusion": 0.5,
        "evaluation.max_queries": 40,
    }


def context_for(values=None, preset="default", seed=0, **options):
    return Context(resolve(preset, QUICK | (values or {})), seed, CPU, backbones=BACKBONES, **options)


def states(data, context, sessions=None):
    """The state after each session."""
    found = [State()]
    for count in range(1, (sessions or len(data.sessions)) + 1):
        found.append(learn_session(found[-1], data.first(count), context))
    return found[1:]


def weights(state):
    return state.weights


def same_parts(ours, theirs):
    if isinstance(ours, dict):
        return ours.keys() == theirs.keys() and all(same_parts(ours[key], theirs[key]) for key in ours)
    return torch.equal(ours, theirs) if isinstance(ours, torch.Tensor) else ours == theirs


def graph(*sessions):
    """A data set from sessions such as {"train": "a r b, b r c", "test": "a r c"}."""
    growth = Growth(Dataset(), 0)
    for session in sessions:
        tables = {}
        for split in ("train", "valid", "test"):
            rows = [fact.split() for fact in session.get(split, "").split(",") if fact.strip()]
            columns = {
                name: pa.array([row[at] for row in rows], pa.string())
                for at, name in enumerate(("head", "relation", "tail"))
            }
            tables[split] = pa.table(columns)
        growth.add(tables)
    return growth.dataset


def named_facts(data, *splits):
    facts = np.concatenate(
        [session.facts(split) for session in data.sessions for split in splits or ("train", "valid", "test")]
    )
    return {
        (data.entities.ids[head], data.relations.ids[relation], data.entities.ids[tail])
        for head, relation, tail in facts
    }


def sets(values):
    return [word for key, value in values.items() for word in ("--set", f"{key}={value}")]


def ckgc(*arguments):
    return CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)


def ckgc_json(*arguments):
    result = ckgc(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def refusal(*arguments):
    result = ckgc(*arguments)
    assert (result.exit_code, result.stdout) == (2, ""), result.output
    return result.stderr
