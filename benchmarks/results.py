"""What every benchmark leaves behind: one JSON file, with raw figures, tables and targets.

    with results.recording("cost") as run:
        run.raw["samples"] = samples
        run.table("idle", ["rails", "CPU"], [[2, f"{share:.1%}"]], note="Over 10 s.")
        run.target("at most 5% of a core", f"{share:.1%}", share <= 0.05)

That prints the tables, writes build/bench/cost.json, and exits with 3 if a target was missed.
benchmarks/report.py puts the run's tables and targets in docs/evaluation.md.
"""

import json
import math
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from railguard.cli.output import print_table

VERSION = 1
ROOT = Path(__file__).resolve().parent.parent
FOLDER_VARIABLE = "RAILGUARD_BENCH_DIR"
MISSED = 3


class ResultError(Exception):
    """A results file cannot be used."""


@dataclass(frozen=True)
class Target:
    text: str
    measured: str
    met: bool


@dataclass(frozen=True)
class Table:
    headings: list[str]
    rows: list[list[str]]
    note: str = ""


@dataclass
class Run:
    name: str
    command: str = ""
    machine: str = ""
    started: str = ""
    seconds: float = 0
    steal: float = 0
    """The share of CPU time that the hypervisor took during the run."""
    error: str | None = None
    """What ended the run early."""
    targets: list[Target] = field(default_factory=list)
    tables: dict[str, Table] = field(default_factory=dict)
    raw: dict[str, Any] = field(default_factory=dict)
    """Anything that JSON can hold."""

    def table(
        self, key: str, headings: Iterable[str], rows: Iterable[Iterable[object]], note: str = ""
    ) -> None:
        """Cells are shown as `str` gives them, so format numbers first."""
        cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
        self.tables[key] = Table(list(headings), cells, note)

    def target(self, text: str, measured: str, met: bool) -> None:
        self.targets.append(Target(text, measured, bool(met)))


def folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or ROOT / "build" / "bench")


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), "")
    return f"{os.cpu_count()} cores, {model}, Linux {os.uname().release}"


class Steal:
    """The share of all CPU time that the hypervisor has taken since this was made."""

    def __init__(self) -> None:
        self._before = self._ticks()

    def share(self) -> float:
        ticks = [now - then for then, now in zip(self._before, self._ticks(), strict=True)]
        return ticks[-1] / max(1, sum(ticks))

    @staticmethod
    def _ticks() -> list[int]:
        """From user time to stolen time."""
        return list(map(int, Path("/proc/stat").read_text().split()[1:9]))


def percentile(values: Iterable[float], share: float) -> float:
    """By nearest rank: always a measured value, and the largest when there are too few."""
    ordered = sorted(values)
    return ordered[max(0, math.ceil(share * len(ordered)) - 1)]


def save(run: Run, where: Path | None = None) -> Path:
    path = (where or folder()) / f"{run.name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps({"version": VERSION, **asdict(run)}, separators=(",", ":")) + "\n")
    return draft.replace(path)


def load(path: Path) -> Run:
    try:
        stored = json.loads(path.read_text())
        if (version := stored.pop("version", None)) != VERSION:
            raise ResultError(f"{path}: version {version}, not {VERSION}; run the benchmark again")
        stored["targets"] = [Target(**each) for each in stored["targets"]]
        stored["tables"] = {key: Table(**each) for key, each in stored["tables"].items()}
        return Run(**stored)
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise ResultError(f"{path}: not a benchmark's results: {error!r}") from error


def show(run: Run) -> None:
    for table in run.tables.values():
        print()
        print_table(table.headings, table.rows)
        if table.note:
            print(table.note)
    if run.targets:
        print()
        rows = ([each.text, each.measured, "met" if each.met else "MISSED"] for each in run.targets)
        print_table(["target", "measured", ""], rows)
    print(f"\n{run.name}: {run.seconds:.0f} s on {run.machine}; {run.steal:.1%} stolen", flush=True)


@contextmanager
def recording(name: str, exit_on_miss: bool = True) -> Iterator[Run]:
    """Saves whatever the run holds when the block ends, also if it ends in an error."""
    command = " ".join([f"benchmarks/{Path(sys.argv[0]).name}", *sys.argv[1:]])
    run = Run(name, command, machine(), time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()))
    began, steal = time.monotonic(), Steal()
    try:
        yield run
    except BaseException as error:
        run.error = repr(error)
        raise
    finally:
        run.seconds, run.steal = round(time.monotonic() - began, 1), round(steal.share(), 5)
        save(run)
    show(run)
    if exit_on_miss:
        exit_if_missed([run])


def exit_if_missed(runs: Sequence[Run]) -> None:
    if not all(target.met for run in runs for target in run.targets):
        raise SystemExit(MISSED)
