"""Joins a running Ray cluster, whose nodes need share no disk with the driver."""

import logging
import socket
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from study.core.errors import InputError, StoreError
from study.core.tasks import announce
from study.launch.ray_tune.environment import shut_down_ray, worker_variables
from study.planning.kinds import FILE_MODULE_PREFIX
from study.planning.plan import Plan
from study.planning.stacks import Allocation, smallest_gpu
from study.planning.study_file.spec import Spec


@contextmanager
def joined(address: str, plan: Plan) -> Iterator[Allocation]:
    """Connects, sends this package and the user's to the nodes, and fits `resources` to them."""
    _check_address(address)
    modules = [str(path) for path in _packages(plan)]
    variables = worker_variables(plan.spec.resources.cpus)
    try:
        try:
            ray.init(
                address,
                log_to_driver=False,
                logging_level=logging.CRITICAL,
                runtime_env={"py_modules": modules, "env_vars": variables, "excludes": ["*.pyc"]},
            )
        except Exception as error:  # Ray's own errors here have no common base.
            reason = str(error).strip().partition("\n")[0]
            raise StoreError(
                f"The Ray cluster at {address} cannot be joined: {reason} Run on one of its "
                "nodes, with RAY_AUTH_MODE=token and its token."
            ) from error
        yield _allocate(plan.spec)
    finally:
        shut_down_ray()


def slots(allocation: Allocation) -> int:
    """How many stacks the cluster's live nodes can train at once."""
    return sum(allocation.fitting(*_size(node["Resources"])) for node in _nodes())


def _check_address(address: str) -> None:
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not port.isdecimal():
        raise InputError(
            f"--address {address} should be auto or HOST:PORT, given on one of the cluster's "
            "nodes. From elsewhere, use ray job submit."
        )
    try:
        # Ray itself would try for minutes.
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, OverflowError) as error:
        raise StoreError(f"No Ray cluster answers at {address}: {error}.") from error


def _packages(plan: Plan) -> set[Path]:
    """This package, and the user's modules that are not installed. Single files are pickled."""
    configurations = [*(run.configuration for run in plan.runs), *(s.first for s in plan.spaces)]
    classes = {
        cls for config in configurations for cls in (config.method, type(config.data.settings))
    }
    packages = {Path(__file__).parents[2]}
    for name in {cls.__module__.partition(".")[0] for cls in classes}:
        module = sys.modules[name]
        path = Path(next(iter(getattr(module, "__path__", ())), None) or str(module.__file__))
        if not name.startswith(FILE_MODULE_PREFIX) and not path.is_relative_to(
            sysconfig.get_path("purelib")
        ):
            packages.add(path)
    return packages


def _allocate(spec: Spec) -> Allocation:
    present = [_size(node["Resources"]) for node in _nodes()]
    possible = present + [_size(resources) for resources in _node_types()]
    asked = spec.resources
    share = float(any(gpus for _, gpus in possible)) if asked.gpus is None else asked.gpus
    allocation = Allocation(asked.cpus, share, 0)
    need = f"{asked.cpus} CPUs and {share:g} GPUs for each stack"
    if not any(allocation.fitting(*size) for size in possible):
        sizes = "; ".join(
            f"{cpus:g} CPUs and {gpus:g} GPUs" for cpus, gpus in sorted(set(possible))
        )
        raise spec.document.error(
            ("resources",), f"asks for {need}, and the nodes have {sizes}. Ask for less."
        )
    if not slots(allocation):
        announce(f"no node has {need} yet, so the study waits for the autoscaler to add one")
    memory = [_gpu_bytes(spec, node) for node in _nodes() if share and _size(node["Resources"])[1]]
    return replace(
        allocation, slots=slots(allocation), gpu_bytes=min(memory, default=allocation.gpu_bytes)
    )


def _gpu_bytes(spec: Spec, node: dict[str, Any]) -> int:
    on_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    probe: Any = ray.remote(num_cpus=0, max_calls=1)(smallest_gpu)
    memory: int = ray.get(probe.options(scheduling_strategy=on_node).remote())
    if not memory:
        raise spec.document.error(
            ("resources", "gpus"),
            f"cannot be met: the node {node['NodeManagerAddress']} declares a GPU, but PyTorch "
            "sees none there. Repair the node, or set it to 0 to train on the CPU.",
        )
    return memory


def _nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _node_types() -> list[dict[str, float]]:
    """The resources of the nodes that an autoscaler may add. Ray has no public call for this."""
    config = ray._private.state.state.get_cluster_config()
    groups = config.node_group_configs if config else []
    return [dict(group.resources) for group in groups if group.max_count]


def _size(resources: dict[str, float]) -> tuple[float, float]:
    return resources.get("CPU", 0), resources.get("GPU", 0)
