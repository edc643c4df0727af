"""The two kinds of cluster that a study can be submitted to."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Slurm:
    """What to ask of Slurm.

    Attributes:
        nodes: The number of nodes.
        gpus: The number of GPUs on each node.
        cpus: The number of CPUs on each node. By default it is what the stacks on the GPUs need,
            and one more. Without GPUs, the default is whole nodes.
        time: The time limit of one start, in one of Slurm's formats, such as `12:00:00`.
        partition: The partition, if not the cluster's default.
        options: More options for sbatch, each as `--name=value` or `--name`.
    """

    nodes: int = 1
    gpus: int = 0
    cpus: int | None = None
    time: str | None = None
    partition: str | None = None
    options: Sequence[str] = ()


@dataclass(frozen=True)
class RayJobs:
    """A Ray cluster that takes jobs.

    Attributes:
        address: The address of its dashboard, as in `http://HEAD:8265`.
        dir: The folder on the head that takes the place of `--dir`. A relative path starts from the
            home folder there.
    """

    address: str
    dir: str = "studies"
