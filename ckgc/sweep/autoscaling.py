"""Asking Ray's autoscaler for a node. It does not publish its node types, so the only way to know is to ask."""

import logging
import time
from collections.abc import Callable
from typing import Any

import ray
from ray.autoscaler.sdk import request_resources
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

log = logging.getLogger(__name__)

REMINDER_SECONDS = 30
SILENT_SECONDS = 60
"""With neither a launch nor a refusal in this time, no autoscaler is listening."""


def _status() -> Any:
    client = ray._raylet.GcsClient(ray.get_runtime_context().gcs_address)
    return GetClusterStatusReply.FromString(client.get_cluster_status(timeout_s=30))


def may_grow() -> bool:
    """Whether the nodes were started by a cluster launcher or KubeRay, and not by hand."""
    return any(node.instance_id for node in _status().cluster_resource_state.node_states)


def wait_for_node(bundle: dict[str, float], has_room: Callable[[], object]) -> bool:
    """False if no such node will come."""
    request_resources(bundles=[bundle])
    waited = silent = 0
    try:
        while not has_room():
            if waited % REMINDER_SECONDS == 0:
                log.info("Waiting for the autoscaler to start a node with %s (%d s so far).", bundle, waited)
            time.sleep(1)
            state = _status().autoscaling_state
            launching = state.pending_instance_requests or state.pending_instances or state.failed_instance_requests
            waited, silent = waited + 1, 0 if launching else silent + 1
            if state.infeasible_cluster_resource_constraints or silent > SILENT_SECONDS:
                return False
        return True
    finally:
        request_resources(bundles=[])
