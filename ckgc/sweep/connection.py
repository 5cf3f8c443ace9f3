"""Joining a running Ray cluster, or starting one that keeps to this machine."""

import logging
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import ray
from ray._private import ray_constants
from ray._private.utils import read_ray_address

from ckgc.errors import UserError
from ckgc.terminal import busy

log = logging.getLogger(__name__)

# Without these, and without a bootstrap file in its home, Ray listens on the network and asks
# cloud metadata addresses what it runs on.
PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
KEPT_FROM_HOME = {
    "XDG_CACHE_HOME": ".cache",
    "AWS_CONFIG_FILE": ".aws/config",
    "AWS_SHARED_CREDENTIALS_FILE": ".aws/credentials",
}


@contextmanager
def connected() -> Iterator[None]:
    if ray.is_initialized():
        yield
        return
    address = os.environ.get("RAY_ADDRESS") or _running_head()
    with _joined(address) if address and address != "local" else _started():
        try:
            yield
        finally:
            ray.shutdown()


def _running_head() -> str | None:
    """The address that `ray start` left on this machine, if its head still answers."""
    address = read_ray_address()
    return address if address and answers(address) else None


def answers(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, ValueError):
        return False
    return True


@contextmanager
def _joined(address: str) -> Iterator[None]:
    if address != "auto" and not answers(address):
        raise UserError(
            f"No Ray head answers at {address}. Set RAY_ADDRESS to HOST:PORT, or unset it to run on this machine."
        )
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise UserError(f"The Ray cluster at {address} cannot be joined: {error}") from None
    log.info("Joined the Ray cluster at %s.", address)
    yield


@contextmanager
def _started() -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="ckgc-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        Path(home, ".ray").mkdir(0o700)
        Path(home, ".ray", "auth_token").touch(0o600)
        Path(home, ".ray", "auth_token").write_text(secrets.token_hex(32))
        kept = {name: os.environ.get(name, str(Path.home() / path)) for name, path in KEPT_FROM_HOME.items()}
        with (
            busy("Starting Ray"),
            mock.patch.dict(os.environ, PRIVATE | kept | {"HOME": home}),
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # It was read when Ray was imported.
        ):
            ray.init("local", include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
        yield
