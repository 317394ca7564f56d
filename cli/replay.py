"""faultctl replay."""

import sys
from pathlib import Path

import click

from railguard.agent.recording.replay import Replay
from railguard.cli.agents import print_event
from railguard.cli.output import json_option, print_json

DIFFERENT = 3


@click.command()
@click.argument("file", type=Path)
@json_option
def replay(file: Path, as_json: bool) -> None:
    """Run an agent's recording through the core, and print its verdicts and moves.

    FILE is what railguardd wrote to its recording.path. The exit status is 3 if they are not
    those that the agent came to.
    """
    run = Replay(file)
    for event in run:
        if as_json:
            print_json(event, indent=None)
        else:
            print_event(event)
    click.echo(f"replayed {run.steps:,} steps; the recording ends because {run.ending}", err=True)
    if first := run.first_difference:
        click.echo(
            f"{run.differing_steps:,} of them came out differently, first step {first.step:,}:\n"
            f"  recorded: {'; '.join(first.recorded) or 'nothing'}\n"
            f"  replayed: {'; '.join(first.replayed) or 'nothing'}",
            err=True,
        )
        sys.exit(DIFFERENT)
    click.echo("every verdict and move is as recorded", err=True)
