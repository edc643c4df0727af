"""The only user of Ray and Optuna. Ray reads some of its switches when it is imported."""

import os

# Under `uv run`, Ray would upload the working folder and start its workers through uv.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
