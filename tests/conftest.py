import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

# Set before Ray is imported, so that every Ray that a test starts stays on loopback and apart from
# any other on this machine. The folder is short because it holds unix sockets.
SCRATCH = Path(tempfile.mkdtemp(prefix="ck", dir="/tmp"))
(SCRATCH / "ray_bootstrap_config.yaml").write_text("{}")
os.environ.pop("RAY_ADDRESS", None)
os.environ.update(
    HOME=str(SCRATCH),
    RAY_TMPDIR=str(SCRATCH),
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="disabled",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    CKGC_CACHE=str(SCRATCH / "cache"),
    HF_HUB_OFFLINE="1",
    AWS_EC2_METADATA_DISABLED="true",
    OMP_NUM_THREADS="1",
)

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_unconfigure():
    shutil.rmtree(SCRATCH, ignore_errors=True)


@pytest.fixture(scope="session")
def tiny_lm(tmp_path_factory):
    """The folder of a tiny model of a real architecture, by its name."""
    from tests.tiny_models import save_tiny_model

    return cache(lambda kind="llama": str(save_tiny_model(kind, tmp_path_factory.mktemp(kind))))


@pytest.fixture(scope="session")
def demo():
    from tests.support import small_demo

    return small_demo()


@pytest.fixture(scope="session")
def demo_folder(demo, tmp_path_factory):
    from ckgc.data.splitting import write_sessions

    folder = tmp_path_factory.mktemp("data") / "towns"
    write_sessions(demo, folder)
    return folder
