"""Times the product against a plain PyTorch, Ray Tune and MLflow script. Use an idle machine.

    python benchmarks/speed/run.py [PART]... [--pacs FOLDER]

It times the CPU. gpu.py times a GPU.
"""

import argparse
import statistics
from dataclasses import replace
from pathlib import Path

import torch

import training
from study.core.quiet import quiet_mlflow
from study.methods.base import CPU
from study.planning.allocation import allocate
from workloads import HERE, Workload

PARTS = ("synthetic", "tasks", "own", "features", "images", "driver")
SYNTHETIC = Workload("synthetic", sampled=2)
LONGER = replace(SYNTHETIC, overrides=("methods.iMSDA.steps=25000",))


def study(workload: Workload, whole: bool) -> None:
    """Prints the time of a training step and, with `whole`, of the whole command."""
    step = training.compare(workload)
    runs, plain = step.pop("runs"), step["plain"]
    print(f"{workload.name}: µs per step of one run, in a stack of {runs:.0f}")
    for name, microseconds in step.items():
        print(f"  {name}: {microseconds:,.0f} ({plain / microseconds:.1f} times)")
    if not whole:
        return
    import commands

    ours, theirs, plan = commands.product(workload), commands.baseline(workload), workload.plan
    print(f"  {len(plan.runs)} runs from command to report: {ours.seconds:.1f} s")
    scaled = f"scaled from {workload.sampled} runs"
    print(f"  baseline, {scaled}: {theirs:.0f} s ({theirs / ours.seconds:.1f} times as long)")
    if workload is SYNTHETIC:
        plain_rate = 1e6 * allocate(plan.spec).slots / plain
        print(f"  run-steps a second of the plain loop on every core: {plain_rate:,.0f}")
        for variant, timing in ((workload, ours), (LONGER, commands.product(LONGER))):
            steps = variant.plan.runs[0].run.method.settings.steps
            rate = len(plan.runs) * steps / timing.seconds
            print(f"  whole command, {steps:,} steps: {rate:,.0f} ({rate / plain_rate:.1f} times)")


def own_networks(whole: bool) -> None:
    """Prints the speed of 48 runs of each network in nets.py, and of one under a user's loss."""
    import commands

    cases = [(name, "erm") for name in ("Mlp", "MlpByLayer", "Conv")]
    for name, kind in cases + [(name, f"{HERE}/own_loss.py:Erm") for name in ("Mlp", "Conv")]:
        overrides = (f"methods.Mine.encoder={HERE}/nets.py:{name}", f"methods.Mine.kind={kind}")
        workload = Workload("own", 0, overrides)
        step, plan = training.compare(workload), workload.plan
        ours, plain = step["stacked"], step["plain"]
        print(f"{name} under {Path(kind).name}, in a stack of {step['runs']:.0f}")
        print(f"  µs a step: {ours:,.0f}, plain {plain:,.0f} ({plain / ours:.1f} times)")
        if whole:
            steps = len(plan.runs) * plan.runs[0].run.method.settings.steps
            plain *= steps / 1e6 / allocate(plan.spec).slots
            ours = commands.product(workload).seconds
            print(
                f"  study run: {ours:.0f} s, plain steps {plain:.0f} s ({plain / ours:.1f} times)"
            )


def pictures(pacs: Path) -> None:
    """Prints the speed of feature extraction and of fine-tuning on PACS."""
    import images

    torch.set_flush_denormal(True)
    rates = images.extraction(pacs, CPU)
    print(f"extraction, images a second: {rates['ours']:.1f}, plain {rates['plain']:.1f}")
    for part in ("true", "layer3", "layer4", "statistics"):
        steps = images.fine_tuning(pacs, CPU, [f"data.finetune={part}"])
        print(f"finetune: {part}, seconds a step: {steps['ours']:.3g}, plain {steps['plain']:.3g}")


def driver() -> None:
    """Prints the driver's start-up time, cost per run and recording speed."""
    import commands
    from recording import recording_rates

    one = ("seeds=1", "methods.iMSDA={kind: imsda, steps: 500}")
    times = [commands.product(replace(SYNTHETIC, overrides=one)).seconds for _ in range(3)]
    print(f"one run, median of three: {statistics.median(times):.1f} s")
    short = ("methods.iMSDA.steps=100", "methods.iMSDA.checkpoints=2")
    for seeds in (8, 80):
        workload = replace(SYNTHETIC, overrides=(*short, f"seeds={seeds}"))
        timing, runs = commands.product(workload), len(workload.plan.runs)
        print(f"{runs} runs: {timing.seconds / runs:.2f} s each, driver {timing.megabytes:.0f} MB")
    runs, metrics = recording_rates(replace(SYNTHETIC, overrides=short[:1]))
    print(f"recorded a second: {runs:.1f} runs with {metrics:,.0f} metrics")


def main() -> None:
    """Runs the parts of the benchmark that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--pacs", type=Path, help="PACS's images, for features and images")
    parser.add_argument("--training-only", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"{unknown.pop()} is none of {', '.join(PARTS)}")
    quiet_mlflow()
    whole = not options.training_only
    pacs = options.pacs and options.pacs.resolve()
    workloads = {
        "synthetic": SYNTHETIC,
        "tasks": Workload("tasks", sampled=18),
        "features": Workload("features", sampled=4, overrides=(f"data.path={pacs}",)),
    }
    for part in options.parts or PARTS:
        if part in ("features", "images") and not pacs:
            print(f"{part}: left out, since it needs --pacs")
        elif part in workloads:
            study(workloads[part], whole)
        elif part == "own":
            own_networks(whole)
        elif part == "images":
            pictures(pacs)
        elif whole:
            driver()


if __name__ == "__main__":
    main()
