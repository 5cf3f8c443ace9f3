import json
import subprocess
from pathlib import Path

import jsonschema
import pytest
import ray.autoscaler

from ckgc.yaml_files import read_mapping

CLUSTER = Path(__file__).parents[1] / "cluster"


def test_the_autoscaler_file_follows_rays_schema():
    schema = json.loads(Path(ray.autoscaler.__file__).with_name("ray-schema.json").read_text())
    jsonschema.validate(read_mapping(CLUSTER / "aws.yaml"), schema)


@pytest.mark.parametrize("script", ["single-gpu.sh", "slurm.sbatch"])
def test_the_scripts_parse(script):
    subprocess.run(["bash", "-n", CLUSTER / script], check=True)


@pytest.mark.parametrize("file", ["aws.yaml", "rayjob.yaml"])
def test_the_files_name_the_tested_ray(file):
    (version,) = (
        line[5:] for line in (CLUSTER.parent / "constraints.txt").read_text().split() if line.startswith("ray==")
    )
    assert version in (CLUSTER / file).read_text()
