"""Our aarch64 library under qemu. The native build of upstream still gives the truth."""

import shlex

import emulation
import pytest
from support import Library

CORES = ["cortex-a53", "cortex-a55", "neoverse-n2"]


@pytest.fixture(scope="session", params=CORES)
def core(request):
    return request.param


@pytest.fixture(scope="session")
def ours(core, tmp_path_factory):
    """The one cross-built file, on each core."""
    launcher = tmp_path_factory.mktemp(core) / "harness"
    command = shlex.join([*emulation.emulator(core, ours=True), str(emulation.harness())])
    launcher.write_text(f"#!/bin/sh\nexec {command}\n")
    launcher.chmod(0o755)
    return Library(emulation.OUR_LIBRARY, launcher, preloaded=False)
