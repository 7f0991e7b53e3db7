"""Two GPUs: RPC servers on loopback, or those of the plug-in that LLAMA_RS_TEST_BACKEND names."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from rpc_servers import client_env, rpc_servers
from support import UPSTREAM_BIN
from support.exactness import FLOOR

BACKEND = os.environ.get("LLAMA_RS_TEST_BACKEND")


@pytest.fixture
def own_servers(tmp_path):
    """Starts RPC servers for one test, and gives them with what leads a program there."""
    if BACKEND:
        pytest.skip("it watches or stops the RPC servers")

    def start(count=2, **options):
        servers = stack.enter_context(rpc_servers(UPSTREAM_BIN, tmp_path, count, threads=1, **options))
        return servers, client_env(servers)

    with ExitStack() as stack:
        yield start
    for log in tmp_path.glob("rpc-*.log"):
        print(log.read_text(errors="replace")[-1500:])


@pytest.fixture
def device_env(request):
    """New servers for each test, since a graph that ends one would fail all later tests too."""
    if not BACKEND:
        return request.getfixturevalue("own_servers")()[1]
    # The stock tools link their back ends, and load a plug-in only for an option about devices.
    name = Path(BACKEND).stem.removeprefix("libggml-")
    return {"GGML_BACKEND_PATH": BACKEND, "LLAMA_ARG_DEVICE": f"{name}0,{name}1"}


@pytest.fixture
def offloaded(ours, device_env):
    return replace(ours, device_env=device_env)


@pytest.fixture
def upstream_offloaded(upstream, device_env):
    return replace(upstream, device_env=device_env)


@pytest.fixture
def check(offloaded, upstream_offloaded):
    """Applies the exactness rule. A real GPU rounds its own way, so there upstream's error on it counts too."""

    def check_load(reference, load=None):
        errors, limits = reference.errors(offloaded, load=load), reference.limits
        if BACKEND and (errors > limits).any():
            limits = np.maximum(limits, 2 * reference.errors(upstream_offloaded) + FLOOR)
        assert (errors <= limits).all(), f"errors {errors} exceed {limits} (batch, stepwise) with {load}"
        assert "using device" in offloaded.log

    return check_load
