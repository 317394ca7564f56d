"""`python -m railguard.switchsim.simulation`. docs/simulation.md describes it."""

import gc
import sys
import traceback
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from railguard.common.errors import UsageError
from railguard.common.units import SECOND
from railguard.switchsim.simulation.cluster import Shape
from railguard.switchsim.simulation.scenario import FailedError, simulate

BROKEN = 3


def _shape_options(command: Callable[..., None]) -> Callable[..., None]:
    for field in reversed(fields(Shape)):
        name = f"--{field.name.replace('_', '-')}"
        command = click.option(name, default=field.default, show_default=True)(command)
    return command


@click.command()
@click.option("--seed", type=click.IntRange(0), default=0, help="The first seed.")
@click.option("--seeds", type=click.IntRange(1), default=1, help="How many to run.")
@_shape_options
@click.option("--trace", is_flag=True, help="Print each incident, verdict and move.")
def main(seed: int, seeds: int, trace: bool, **shape: Any) -> None:
    """Simulate a cluster through a storm of faults. Exits with 3 if an invariant is broken."""
    failed = False
    for each in range(seed, seed + seeds):
        try:
            digest, simulated_ns, tally = simulate(each, Shape(**shape), print if trace else None)
        except UsageError as error:
            raise click.UsageError(str(error)) from error
        except FailedError as error:
            if trace:
                traceback.print_exception(error.__cause__)
            click.echo(error, err=True)
            failed = True
        else:
            seconds = simulated_ns / SECOND
            click.echo(f"seed {each}: {tally['steps']:,} steps in {seconds:g} s, digest {digest}")
    sys.exit(BROKEN * failed)


if __name__ == "__main__":
    gc.set_threshold(100_000)  # thousands of hosts are millions of objects
    main()
