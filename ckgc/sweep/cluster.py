"""Checking, before any trial starts, that the cluster can run the sweep."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ckgc.errors import UserError
from ckgc.folder import LOCK, Folder
from ckgc.sweep import autoscaling
from ckgc.sweep.space import Resources


@dataclass(frozen=True)
class Share:
    """What one trial gets."""

    cpu: int
    gpu: float

    def __str__(self) -> str:
        return " and ".join(f"{need:g} {kind}" for kind, need in self.bundle.items())

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpu} | ({"GPU": self.gpu} if self.gpu else {})

    def slots(self, nodes: Iterable[dict[str, float]] | None = None) -> int:
        """How many trials fit on these nodes, or on those that are up."""
        fits = (min(node.get(kind, 0) / need for kind, need in self.bundle.items()) for node in nodes or _nodes_up())
        return sum(int(count + 1e-6) for count in fits)

    def fits_here(self) -> bool:
        here = ray.get_runtime_context().get_node_id()
        return bool(self.slots(node["Resources"] for node in ray.nodes() if node["NodeID"] == here))

    def can_be_had(self) -> bool:
        whole = {kind: float(math.ceil(need)) for kind, need in self.bundle.items()}
        return bool(self.slots()) or (autoscaling.may_grow() and autoscaling.wait_for_node(whole, self.slots))


def _nodes_up() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def share_of(wanted: Resources) -> Share:
    """Settle `gpu: auto`, wait for what an autoscaler can bring, and refuse what can never be met."""
    share = Share(wanted.cpu, 1.0 if wanted.gpu == "auto" else wanted.gpu)
    if share.can_be_had():
        return share
    if share.gpu and not any(node.get("GPU") for node in _nodes_up()):
        if wanted.gpu == "auto":
            return share_of(wanted.model_copy(update={"gpu": 0}))
        raise UserError(
            f"Each trial asks for {share.gpu:g} GPU, and the cluster has none. "
            "Add a GPU node, or --set resources.gpu=0."
        )
    raise UserError(f"Each trial asks for {share}, and no node has that much. Lower resources.cpu.")


def check_storage(sweep: Folder) -> None:
    """Every node must see the sweep's folder, which is locked by now. Those that start later check for themselves."""
    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU") and node["NodeID"] != here]
    sees = ray.remote(num_cpus=0)(lambda: sweep.has(LOCK))
    pinned = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in others)
    answers = ray.get([sees.options(scheduling_strategy=each).remote() for each in pinned])
    for node, seen in zip(others, answers, strict=True):
        if not seen:
            raise not_shared(sweep, node["NodeManagerHostname"])


def not_shared(sweep: Folder, host: str) -> UserError:
    return UserError(
        f"The node {host} cannot see {sweep.shown}. "
        "Give --out a folder that all nodes share, or a URI such as s3://bucket/sweep."
    )
