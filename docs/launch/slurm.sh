#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=1 --gpus-per-node=4 --exclusive --time=12:00:00
#SBATCH --signal=B:TERM@120 --requeue
# Usage: sbatch slurm.sh STUDY [FLAGS...], from an environment that has latent-study.
set -euo pipefail

export RAY_AUTH_MODE=token
RAY_AUTH_TOKEN=$(openssl rand -hex 32)
export RAY_AUTH_TOKEN
head=$(hostname --ip-address | cut -d' ' -f1)

ray start --head --node-ip-address="$head" --port=6379 --disable-usage-stats
if ((SLURM_JOB_NUM_NODES > 1)); then
  srun --nodes=$((SLURM_JOB_NUM_NODES - 1)) --ntasks=$((SLURM_JOB_NUM_NODES - 1)) \
    --exclude="$SLURMD_NODENAME" ray start --address="$head:6379" --block &
fi
# exec, so that Slurm's SIGTERM reaches the driver.
exec study run "$@" --address "$head:6379"
