"""Collectives that re-plan around faults. Importing this gives torch the backend "railguard"."""

from railguard.collective import registration
from railguard.collective.api import current_plan, verdicts, watch
from railguard.collective.cluster import Host, Rail
from railguard.collective.errors import CollectiveError, UnsupportedError
from railguard.collective.plan import Plan
from railguard.collective.planner import plan as make_plan
from railguard.common.errors import RailguardError
from railguard.common.verdict import State

__all__ = [
    "CollectiveError",
    "Host",
    "Plan",
    "Rail",
    "RailguardError",
    "State",
    "UnsupportedError",
    "current_plan",
    "make_plan",
    "verdicts",
    "watch",
]

registration.register()
