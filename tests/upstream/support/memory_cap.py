"""A real memory limit for one test's processes, in a control group below the one that the tests run in."""

import os
import shlex
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest


def _own_group():
    """The folder of this process's group, and the name of the limit in it."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "memory" in groups:
        return Path("/sys/fs/cgroup/memory" + groups["memory"]), "memory.limit_in_bytes"
    return Path("/sys/fs/cgroup" + groups.get("", "")), "memory.max"


@contextmanager
def capped(library, limit, folder):
    """Gives `library` with its harness under a limit in bytes. The test is skipped if the system offers none."""
    parent, limit_file = _own_group()
    group = parent / f"libllama-rs-test-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a control group: {error}")
    try:
        if not (group / limit_file).exists():
            pytest.skip(f"{parent} does not hand the memory controller down")
        (group / limit_file).write_text(str(limit))
        for name, value in [("memory.memsw.limit_in_bytes", limit), ("memory.swap.max", 0)]:
            if (group / name).exists():
                (group / name).write_text(str(value))
        launcher = folder / "capped-harness"
        members, harness = (shlex.quote(str(path)) for path in (group / "cgroup.procs", library.harness))
        launcher.write_text(f"#!/bin/sh -e\necho $$ >{members}\nexec {harness}\n")
        launcher.chmod(0o755)
        yield replace(library, harness=launcher)
    finally:
        group.rmdir()


def forget_cached_pages(path):
    """Pages that are cached already count against whoever read them first, and so against no cap."""
    with path.open("rb") as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
