"""The hook by which a plugin gives its backends. Those that come with the core do without, and so start sooner."""

from __future__ import annotations

from typing import Any

import pluggy

hookspec = pluggy.HookspecMarker("ferrule")
hookimpl = pluggy.HookimplMarker("ferrule")


class _Hooks:
    @hookspec
    def ferrule_backends(self) -> Any:
        """Give the backends of this plugin: a list of `Backend` objects."""


def call_hook(plugin: Any) -> list[Any]:
    """What each of a plugin's implementations of the hook gives."""
    manager = pluggy.PluginManager("ferrule")
    manager.add_hookspecs(_Hooks)
    manager.register(plugin)
    return list(manager.hook.ferrule_backends())
