"""faultctl bench."""

import importlib.util
import os
import sys
from collections.abc import Iterable
from typing import Any

import click

from railguard.cli.lab import current_lab
from railguard.cli.output import json_option, print_json
from railguard.common.errors import UnsupportedHostError, UsageError
from railguard.common.units import format_duration, format_size, parse_size
from railguard.switchsim import jobs

PEERS = ("gloo", "striped", "ring")
_WIDTHS = (7, 9, 9, 9, 6, 9, 9, 9, 9)


@click.group(context_settings={"show_default": True})
def bench() -> None:
    """Measure collectives."""


@bench.command()
@click.option("-b", "--min-size", default="4", metavar="SIZE", help="Bytes, like 64K.")
@click.option("-e", "--max-size", default="16M", metavar="SIZE", help="At most 4G.")
@click.option("-f", "--factor", default=4, type=click.IntRange(2), help="Between sizes.")
@click.option("-n", "--repeats", default=3, type=click.IntRange(1, 1000))
@click.option("--beside", default=",".join(PEERS), metavar="LIST", help="Or none.")
@click.option("--ranks-per-host", default=1, help="In the lab.")
@json_option
def allreduce(
    min_size: str,
    max_size: str,
    factor: int,
    repeats: int,
    beside: str,
    ranks_per_host: int,
    as_json: bool,
) -> None:
    """Print all-reduce's bus bandwidth by message size, beside others and the bound.

    \b
    gloo     stock Gloo, on the first rail
    striped  stock Gloo on every rail, each with an equal part of the tensor
    ring     a ring whose links are rebalanced over the rails that work

    It runs on every host of the lab; under torchrun --no-python, it is one rank of a real job.
    """
    sizes, largest = [parse_size(min_size)], parse_size(max_size)
    if not 4 <= sizes[0] <= largest:
        raise UsageError("--min-size is from 4 bytes, one float32, up to --max-size")
    while sizes[-1] * factor <= largest:
        sizes.append(sizes[-1] * factor)
    peers = [] if beside == "none" else beside.split(",")
    if not set(peers) <= set(PEERS):
        raise UsageError(f"--beside {beside!r}: name some of {','.join(PEERS)}, or none")
    if importlib.util.find_spec("torch") is None:
        raise UnsupportedHostError("this needs torch; install Railguard with its [torch] extra")
    if "RANK" not in os.environ:
        lab = current_lab()
        if lab.topology.hosts < 2:
            raise UsageError("an all-reduce needs a lab of 2 hosts or more")
        command = [sys.executable, "-P", "-m", "railguard.cli", "bench", "allreduce"]
        command += ["-b", min_size, "-e", max_size, "-f", str(factor), "-n", str(repeats)]
        jobs.run(lab, [*command, "--beside", beside, *["--json"] * as_json], ranks_per_host)
        return

    from railguard.collective.bench.sweep import sweep

    rows = sweep(sizes, peers, repeats)
    if os.environ["RANK"] != "0":
        list(rows)
    elif as_json:
        print_json({"rows": list(rows)})
    else:
        _print_rows(rows, peers)


def _print_rows(rows: Iterable[dict[str, Any]], peers: list[str]) -> None:
    """Each as it is measured."""
    scale = 0
    for row in rows:
        if not scale:
            scale, unit = (1000, "Gbit/s") if (row["bound_mbit"] or 0) > 10_000 else (1, "Mbit/s")
            click.echo(f"float32 sum over {row['ranks']} ranks; bandwidths in {unit}")
            _print_line(["size", "time", "algbw", "busbw", "wrong", *peers, "bound"])
        ours = row["railguard"]
        others = [row[peer] and row[peer]["busbw_mbit"] for peer in peers]
        _print_line(
            [
                format_size(row["size_bytes"]),
                format_duration(float(f"{ours['time_s']:.3g}") * 1e9),
                *(_rate(ours[key], scale) for key in ("algbw_mbit", "busbw_mbit")),
                str(ours["wrong"]),
                *("failed" if mbit is None else _rate(mbit, scale) for mbit in others),
                _rate(row["bound_mbit"], scale) if row["bound_mbit"] else "-",
            ]
        )


def _rate(mbit: float, scale: int) -> str:
    return f"{mbit / scale:,.{1 if mbit >= 10 * scale else 3}f}"


def _print_line(cells: list[str]) -> None:
    click.echo(" ".join(map(str.rjust, cells, _WIDTHS)))
