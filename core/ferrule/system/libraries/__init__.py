"""The one library finder, shared by OpenCL, NNAPI and native backends. See docs/troubleshooting.md."""

from ferrule.system.libraries.folders import is_android, system_folders
from ferrule.system.libraries.loading import LibraryError, open_library
from ferrule.system.libraries.probe_cache import forget_probes
from ferrule.system.libraries.search import Candidate, find_libraries, resolve_library

__all__ = [
    "Candidate",
    "LibraryError",
    "find_libraries",
    "forget_probes",
    "is_android",
    "open_library",
    "resolve_library",
    "system_folders",
]
