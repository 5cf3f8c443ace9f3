"""Sweeps as users start and stop them: on their own Ray, as a job, and on an autoscaling cluster."""

import ipaddress
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider

from ckgc import train
from tests.ray_support import (
    BIN,
    figures,
    free_port,
    install_strategies,
    process,
    space_file,
    sweep_process,
    trials_of,
    wait_for,
)
from tests.support import DEMO, QUICK, ckgc_json, refusal


@pytest.fixture
def environment(tmp_path):
    """A user's: a home without Ray's files, and a Ray folder of its own."""
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as short:
        Path(short, "ray_bootstrap_config.yaml").write_text("{}")
        kept = {name: value for name, value in os.environ.items() if not name.startswith("RAY_AUTH")}
        yield kept | {"HOME": short, "RAY_TMPDIR": short, "PYTHONPATH": str(install_strategies(tmp_path / "package"))}


def test_a_sweep_survives_sigkill_sigterm_ctrl_c_and_its_time_limit(tmp_path, environment, monkeypatch):
    monkeypatch.syspath_prepend(environment["PYTHONPATH"])
    values, out = [0.1, 0.3, 1000.0, 0.03], tmp_path / "out"
    fixed = QUICK | {"strategy.name": "probe", "strategy.folder": str(tmp_path)}
    cores = {"gpu": 0, "cpu": len(os.sched_getaffinity(0))}  # one trial at a time, so that ASHA's order is fixed
    space = space_file(
        tmp_path, fixed=fixed, seeds=[0], resources=cores, search={"strategy.lambda_h": {"grid": values}}
    )
    stops = {
        "gate-0.1-2": signal.SIGKILL,
        "gate-0.3-1": signal.SIGTERM,
        "gate-1000.0-1": signal.SIGINT,
        "gate-0.03-1": None,
    }
    for gate, stop in stops.items():
        (tmp_path / gate).touch()
        with sweep_process(
            space, "--out", out, "--resume", *([] if stop else ["--max-hours", 0.001]), env=environment
        ) as sweep:
            wait_for(lambda: (tmp_path / "waiting").exists() or sweep.poll() is not None)
            if stop == signal.SIGKILL:
                family = psutil.Process(sweep.pid).children(recursive=True)
                ends = [
                    end
                    for child in family
                    for each in child.net_connections()
                    for end in (each.laddr, each.raddr)
                    if end
                ]
                assert ends and all(ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback for end in ends)
                assert "Another sweep is running" in refusal("sweep", space, "--out", out, "--resume")
                assert "running after session 1" in str(ckgc_json("report", out))
            if stop:
                sweep.send_signal(stop)
            printed, errors = sweep.communicate(timeout=90)
            assert sweep.returncode == {signal.SIGKILL: -signal.SIGKILL, None: 0}.get(stop, 130), errors
            assert "Traceback" not in errors
        (tmp_path / gate).unlink()
        (tmp_path / "waiting").unlink(missing_ok=True)
        for state in (out / "tune").glob("*.*"):
            state.write_bytes(state.read_bytes()[:20])
    assert json.loads(printed)["unfinished"] >= 1
    assert Path(json.loads(printed)["best"]["run"], "run.json").exists()

    with sweep_process("--out", out, "--resume", env=environment) as sweep:
        printed, errors = sweep.communicate(timeout=120)
    assert json.loads(printed)["unfinished"] == 0, errors
    log, trials = (tmp_path / "trained").read_text().splitlines(), trials_of(out)
    assert len(log) == len(set(log))
    assert trials[2].status == "pruned"  # against the rung that two dead drivers filled
    for trial in trials:
        unbroken = train(DEMO, tmp_path / f"run{trial.number}", settings=trial.settings, sessions=len(trial.steps))
        assert figures(trial)[-1] == [unbroken.metrics["valid"]["mrr"]]


def test_too_few_gpus_is_an_error_and_not_a_hang(tmp_path, environment):
    with sweep_process(
        space_file(tmp_path, resources={"gpu": 1}),
        "--out",
        tmp_path / "out",
        env=environment | {"CUDA_VISIBLE_DEVICES": ""},
    ) as sweep:
        printed, errors = sweep.communicate(timeout=90)
    assert (sweep.returncode, printed) == (2, "")
    assert "the cluster has none" in errors


def test_a_job_from_outside_the_checkout_leaves_its_results_in_a_lasting_folder(tmp_path, environment):
    (tmp_path / "job").mkdir()
    space_file(tmp_path / "job", seeds=[0], sessions=1, search={})
    ports = {
        name: free_port()
        for name in ("port", "dashboard-port", "dashboard-agent-listen-port", "ray-client-server-port")
    }

    def ray(*words):
        return subprocess.run([BIN / "ray", *words], env=environment, capture_output=True, text=True, cwd=tmp_path)

    ray("get-auth-token", "--generate")
    address, options = (
        f"http://127.0.0.1:{ports['dashboard-port']}",
        [f"--{name}={port}" for name, port in ports.items()],
    )
    with process(BIN / "ray", "start", "--head", "--block", *options, env=environment, stdout=subprocess.DEVNULL):
        wait_for(lambda: Path(environment["RAY_TMPDIR"], "ray/ray_current_cluster").exists())
        job = ray(
            "job",
            "submit",
            "--address",
            address,
            "--working-dir",
            "job",
            "--",
            sys.executable,
            "-m",
            "ckgc.sweep",
            "space.json",
        )
    assert job.returncode == 0, job.stdout + job.stderr
    (out,) = Path(environment["HOME"], "ckgc-results").iterdir()
    assert f"Results go to {out}" in job.stdout and "Joined the Ray cluster" in job.stdout
    assert json.loads((out / "summary.json").read_text())["trials"]["finished"] == 1


def test_gpu_workers_that_are_not_up_yet_are_waited_for(tmp_path, environment):
    """Ray's own autoscaler, with its provider that starts nodes as local processes."""
    port = free_port()
    provider = {
        "type": "external",
        "module": f"{FakeMultiNodeProvider.__module__}.{FakeMultiNodeProvider.__name__}",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    }
    config = {
        "cluster_name": "test",
        "max_workers": 1,
        "provider": provider
        | {"launch_multiple": True, "head_node_id": FAKE_HEAD_NODE_ID, "gcs_address": f"127.0.0.1:{port}"},
        "auth": {},
        "idle_timeout_minutes": 5,
        "file_mounts": {},
        "cluster_synced_files": [],
        **{
            f"{stage}_commands": []
            for stage in ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0},
            "card": {"resources": {"CPU": 1, "GPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 1},
        },
    }
    (tmp_path / "cluster.yaml").write_text(json.dumps(config))
    subprocess.run([BIN / "ray", "get-auth-token", "--generate"], env=environment, capture_output=True, check=True)
    scaling = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    scaling |= dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), FAKE_HEAD_NODE_ID)
    options = [
        f"--port={port}",
        "--num-cpus=1",
        "--num-gpus=0",
        "--include-dashboard=false",
        f"--autoscaling-config={tmp_path}/cluster.yaml",
    ]
    space = space_file(tmp_path, seeds=[0], sessions=1, search={}, resources={"gpu": "auto"})
    with process(BIN / "ray", "start", "--head", "--block", *options, env=environment | scaling):
        log = Path(environment["RAY_TMPDIR"], "ray/session_latest/logs/monitor.log")
        wait_for(
            lambda: (
                log.exists()
                and "Autoscaler" in log.read_text()
                and Path(environment["RAY_TMPDIR"], "ray/ray_current_cluster").exists()
            )
        )
        with sweep_process(space, "--out", tmp_path / "out", env=environment) as sweep:
            _, errors = sweep.communicate(timeout=120)
    assert "Waiting for the autoscaler" in errors, errors
    assert trials_of(tmp_path / "out")[0].steps[0]["gpus"] == ["0"]
