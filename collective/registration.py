"""Telling torch of the backend, without importing torch for those who only want the planner."""

import importlib.abc
import importlib.machinery
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

NAME = "railguard"
_TARGET = "torch.distributed"


def register() -> None:
    """Now if torch has been imported, and otherwise when it is."""
    if module := sys.modules.get(_TARGET):
        _register_with(module)
    else:
        sys.meta_path.insert(0, _AfterImport())


def _register_with(distributed: ModuleType) -> None:
    if distributed.is_available():
        distributed.Backend.register_backend(NAME, _create, True, devices=["cpu", "cuda"])


def _create(options: Any, _: object) -> object:
    from railguard.collective.backend.group import ProcessGroupRailguard

    ranks = options.global_ranks_in_group or range(options.group_size)
    return ProcessGroupRailguard(options.store, options.group_rank, ranks, options.timeout)


class _AfterImport(importlib.abc.MetaPathFinder):
    """Leaves the finding to the others, and steps in once the module has run."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != _TARGET:
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _AfterImport))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self)
        return spec


class _Loader(importlib.abc.Loader):
    def __init__(self, real: importlib.abc.Loader, finder: _AfterImport) -> None:
        self._real = real
        self._finder = finder

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._real
        self._real.exec_module(module)
        sys.meta_path.remove(self._finder)
        _register_with(module)
