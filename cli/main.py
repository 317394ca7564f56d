"""faultctl."""

import signal
from typing import Any

import click

from railguard.cli import agents, bench, demo, faults, inspect, lab, plan, relay, replay
from railguard.cli.errors import reporting_errors


class _Faultctl(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # So that a lab which is half built is cleaned up after these as it is after Ctrl-C.
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
        with reporting_errors():
            return super().invoke(ctx)


@click.group(
    cls=_Faultctl,
    commands=[
        lab.lab,
        faults.inject,
        faults.clear,
        agents.status,
        agents.events,
        agents.reset,
        relay.relay,
        inspect.inspect,
        replay.replay,
        plan.plan,
        bench.bench,
        demo.demo,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="railguard")
def main() -> None:
    """Look at Railguard's agents, and break links in a lab to see what they do.

    FAULTCTL_LAB names the lab, so that several can run side by side.
    """
