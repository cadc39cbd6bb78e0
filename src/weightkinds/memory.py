"""How much memory a job may count on."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def memory_limit() -> int:
    """The least of the machine's memory, the container's and the process's."""
    if sys.platform == "win32":
        return 2**35
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limit for limit in limits if limit > 0)
