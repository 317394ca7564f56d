"""faultctl inject and clear."""

import click

from railguard.cli.lab import current_lab
from railguard.cli.output import json_option, print_json
from railguard.common.units import parse_duration_ns
from railguard.switchsim.faults import DIRECTIONS, Fault


@click.command()
@click.argument("target")
@click.argument("kind", metavar="FAULT")
@click.argument("value", required=False)
@click.option(
    "--direction",
    type=click.Choice(list(DIRECTIONS)),
    default="both",
    help="As the host or ToR sees it.",
)
@click.option("--for", "duration", metavar="TIME", help="End it after this long, like 2s.")
@click.option("--burst", default=1, help="Lose this many packets at a time.")
@click.option("--seed", default=0, help="The same seed loses the same packets.")
@json_option
def inject(
    target: str,
    kind: str,
    value: str | None,
    direction: str,
    duration: str | None,
    burst: int,
    seed: int,
    as_json: bool,
) -> None:
    """Break a link of the lab. Returns at once, also with --for.

    TARGET is a rail (h0/rail0), a fabric link (tor0/spine1) or a whole switch (tor0).

    \b
    FAULT is one of:
      down          both ends lose carrier
      blackhole     every frame is lost, and carrier stays
      loss 1%       that share of frames is lost
      corrupt 1%    the same, and the receiver counts CRC errors
      flap 200ms    down and up in turn, for that long each
      rate 50mbit   the link runs at that speed
      pause 50ms    data is held for that long, as by PFC; with --for, again and again
    """
    duration_ns = None if duration is None else parse_duration_ns(duration)
    fault = Fault(target, kind, value, direction, duration_ns, burst, seed)
    reply = current_lab().inject(fault)
    if as_json:
        print_json(reply)
    else:
        click.echo(f"{', '.join(reply['links'])}: {fault}")


@click.command()
@click.argument("target", required=False)
@json_option
def clear(target: str | None, as_json: bool) -> None:
    """Repair one link or switch of the lab, or all of them."""
    reply = current_lab().clear(target)
    if as_json:
        print_json(reply)
    else:
        click.echo(
            f"repaired {', '.join(reply['links'])}" if reply["links"] else "no fault to clear"
        )
