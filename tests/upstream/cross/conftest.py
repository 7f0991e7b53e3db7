import emulation
import pytest
from support import emulated


@pytest.fixture(scope="session", params=emulation.CORES)
def core(request):
    return request.param


@pytest.fixture(scope="session")
def ours(core, tmp_path_factory):
    """The one cross-built file, on each core."""
    return emulated.library(tmp_path_factory.mktemp(core) / "harness", core)
