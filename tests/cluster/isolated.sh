#!/usr/bin/env bash
# Usage: isolated.sh COMMAND [ARGUMENT...]
# Runs the command with no network but loopback. Whatever it leaves running ends with it.
set -euo pipefail

HOME=$(mktemp --directory)
export HOME
trap 'rm -r "$HOME"' EXIT
# With this file in its home folder, a Ray head does not ask which cloud it is in.
echo '{}' >"$HOME/ray_bootstrap_config.yaml"
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI='' DO_NOT_TRACK=true

# The shell stays as the first process, to collect those whose parents have ended.
unshare --net --pid --mount-proc --kill-child \
  bash -c 'ip link set lo up && "$@"; exit' isolated "$@"
