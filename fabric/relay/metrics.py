"""The relay's Prometheus metrics. Only a faulty port has a series of its own."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from railguard.common.verdict import State
from railguard.fabric.relay.core import Fault, Relay

Series = Mapping[Any, float]  # by the labels' values


@dataclass(eq=False)
class RelayCollector(Collector):
    relay: Relay
    failures: Callable[[], Mapping[str, int]]
    messages: Callable[[], Mapping[str, int]]
    files_ok: Callable[[], Mapping[str, bool]]

    def collect(self) -> Iterator[Metric]:
        survey = self.relay.survey
        ports = {(name, each): have[each] for name, have in survey.ports.items() for each in State}
        families: list[tuple[str, str, tuple[str, ...], Series]] = [
            ("reporting", "1 while it sends", ("switch", "source"), survey.reporting),
            ("ports", "Ports that lead to a rail", ("switch", "state"), ports),
            ("fault", "A source's finding", Fault._fields, dict.fromkeys(survey.faults, 1)),
            ("inputs_total", "Telemetry received", ("source", "outcome"), self.relay.inputs),
            ("gnmi_failures_total", "Subscriptions that ended", ("switch",), _by(self.failures())),
            ("messages_total", "To and from hosts", ("outcome",), _by(self.messages())),
            ("file_ok", "0 while it cannot be read or written", ("file",), _by(self.files_ok())),
        ]
        for name, text, labels, series in families:
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"railguard_relay_{name}", text, labels=labels)
            for values, value in series.items():
                family.add_metric(values, value)
            yield family


def _by(values: Mapping[str, float]) -> Series:
    return {(label,): value for label, value in values.items()}
