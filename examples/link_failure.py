"""Runs train.py across a lab, with and without a link that fails, and plots the step times.

As root, with matplotlib installed:

    python examples/link_failure.py
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from matplotlib.figure import Figure

FAULTCTL = [sys.executable, "-m", "railguard.cli"]
RAIL = "h1/rail0"
TOLERANCE = 1e-6

Steps = list[dict[str, float]]


def faultctl(*arguments: str) -> None:
    subprocess.run([*FAULTCTL, *arguments], check=True)


def train(steps: int, broken: range) -> Steps:
    """The link is cut while the first step of `broken` runs, and repaired after the last."""
    script = [sys.executable, str(Path(__file__).with_name("train.py")), "--steps", str(steps)]
    log: Steps = []
    with subprocess.Popen([*FAULTCTL, "lab", "run", *script], stdout=subprocess.PIPE) as job:
        for line in job.stdout or ():
            log.append(json.loads(line))
            if broken and len(log) == broken.start:
                faultctl("inject", RAIL, "blackhole")
            if broken and len(log) == broken.stop:
                faultctl("clear", RAIL)
    if job.returncode:
        sys.exit("the training job failed")
    return log


def plot(clean: Steps, faulty: Steps, broken: range, title: str, path: Path) -> None:
    figure = Figure(figsize=(8, 5.5), layout="constrained")
    times, losses = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    for axes, key, label in ((times, "seconds", "step time (s)"), (losses, "loss", "loss")):
        axes.axvspan(broken.start, broken.stop, color="0.9", label=f"{RAIL} is dead")
        for log, name, style in ((clean, "no fault", "C0-"), (faulty, "with the fault", "C1.--")):
            steps = log[2:]  # DistributedDataParallel spends the first two on its buckets
            axes.plot(
                [each["step"] for each in steps], [each[key] for each in steps], style, label=name
            )
        axes.set_ylabel(label)
        axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
    times.set_title(title)
    times.legend(loc="lower right", ncols=3)
    losses.set_xlabel("step")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hosts", type=int, default=4)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--plot", type=Path, default=Path("step-time.png"))
    arguments = parser.parse_args()
    if arguments.hosts < 2 or arguments.steps < 12:
        parser.error("use 2 hosts and 12 steps, or more")
    broken = range(arguments.steps // 4, arguments.steps // 2)

    os.environ["FAULTCTL_LAB"] = f"example-{os.getpid()}"
    faultctl("lab", "up", "--hosts", str(arguments.hosts), "--rails", "2", "--rate", "50mbit")
    try:
        print("training with no fault", flush=True)
        clean = train(arguments.steps, range(0))
        print("training again, with a fault", flush=True)
        faulty = train(arguments.steps, broken)
    finally:
        faultctl("lab", "down")

    title = f"{arguments.hosts} lab hosts, each with 2 rails of 50 Mbit/s"
    plot(clean, faulty, broken, title, arguments.plot)
    for name, steps in (("no fault", clean), ("link dead", faulty[broken.start + 2 : broken.stop])):
        print(f"median step, {name}: {statistics.median(step['seconds'] for step in steps):.3f} s")
    gap = max(abs(one["loss"] - other["loss"]) for one, other in zip(clean, faulty, strict=True))
    print(f"loss: {faulty[0]['loss']:.3f} to {faulty[-1]['loss']:.3f}")
    print(f"largest difference between the two runs' losses: {gap:g}")
    print(f"wrote {arguments.plot}")
    if gap > TOLERANCE:
        sys.exit("the fault changed the losses")


if __name__ == "__main__":
    main()
