from typing import Any

from ferrule.freezing.contents import root_of


def pre_find_module_path(hook: Any) -> None:
    hook.search_dirs = [*hook.search_dirs, *root_of(hook.module_name)]
