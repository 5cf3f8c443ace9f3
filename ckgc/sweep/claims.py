"""Letting one of the cluster's actors compute a shared result while the others do something else."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


class TakenError(Exception):
    """Another actor is computing this result. Ask again later."""


class Claims:
    """Who computes what. It lives beside the driver, and holds nothing that a restart would miss."""

    def __init__(self) -> None:
        self.owners: dict[str, Any] = {}

    def take(self, name: str, claimant: Any) -> bool:
        owner = self.owners.get(name)
        if owner is not None and owner != claimant and _is_alive(owner):
            return False
        self.owners[name] = claimant
        return True

    def release(self, name: str) -> None:
        self.owners.pop(name, None)


def _is_alive(actor: Any) -> bool:
    try:
        ray.get(actor.__ray_ready__.remote(), timeout=0.02)
    except ray.exceptions.GetTimeoutError:
        return True  # busy
    except ray.exceptions.RayActorError:
        return False
    return True


@contextmanager
def running_claims() -> Iterator[Any]:
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    claims = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1, scheduling_strategy=here)(Claims).remote()
    try:
        yield claims
    finally:
        ray.kill(claims)


@contextmanager
def claimed(claims: Any, name: str) -> Iterator[None]:
    if not ray.get(claims.take.remote(name, ray.get_runtime_context().current_actor)):
        raise TakenError
    try:
        yield
    finally:
        claims.release.remote(name)
