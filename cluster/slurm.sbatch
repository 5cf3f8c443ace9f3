#!/usr/bin/env bash
# sbatch cluster/slurm.sbatch /shared/sweeps/fb full --data FB_CKGE
# The first argument is the sweep's folder, which all nodes must see. The rest goes to `ckgc sweep`.
#SBATCH --job-name=ckgc
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=48G
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

out=$1
shift

# Slurm passes the token on to every node with the environment.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
head=$(hostname)
port=$((20000 + SLURM_JOB_ID % 10000))
export RAY_AUTH_TOKEN RAY_ADDRESS=$head:$port
share=(--block --disable-usage-stats --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}")

ray start --head --port="$port" --include-dashboard=false "${share[@]}" &
until ray health-check --address="$RAY_ADDRESS" 2>/dev/null; do sleep 2; done
workers=$((SLURM_JOB_NUM_NODES - 1))
if ((workers)); then
    srun --nodes="$workers" --ntasks="$workers" --exclude="$head" ray start --address="$RAY_ADDRESS" "${share[@]}" &
fi
python - <<'PYTHON'
import os, time, ray
ray.init(logging_level="error")
while sum(node["Alive"] for node in ray.nodes()) < int(os.environ["SLURM_JOB_NUM_NODES"]):
    time.sleep(2)
PYTHON

# --resume starts the sweep the first time, and goes on with it when the job is requeued after pre-emption.
ckgc sweep "$@" --out "$out" --resume
