"""The stock library and ours on the same GPUs: those of a plug-in, or two RPC servers on loopback."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from rpc_servers import client_env, rpc_servers

from .engines import Engine
from .models import EXPERTS, SMALL, Model
from .places import UPSTREAM_BIN
from .report import Table
from .sections import GENERATED, PROMPT, Setup, comparison_row

DEEP_EXPERTS = replace(
    EXPERTS,
    title="Qwen3-30B-A3B, 16 layers, Q4_0",
    file_name="qwen3-30b-a3b-16l-q4_0.gguf",
    shape=EXPERTS.shape.but(layers=16),
)
CPU_MOE = ("-ncmoe", 999)


@contextmanager
def _gpus(setup: Setup, threads: int) -> Iterator[tuple[dict[str, str], tuple[str, ...]]]:
    """The environment and the options that lead llama-bench to them."""
    if setup.backend:
        yield {"GGML_BACKEND_PATH": str(setup.backend)}, ()
        return
    with tempfile.TemporaryDirectory() as logs, rpc_servers(UPSTREAM_BIN, Path(logs), 2, threads) as servers:
        env = client_env(servers)
        yield env, ("--rpc", env["LLAMA_ARG_RPC"], "-ts", "1/1")


def _compare(setup: Setup, label: str, model: Model, threads: int, *options: object) -> Iterator[list[str]]:
    def measure(env: dict[str, str], gpus: tuple[str, ...], engine: Engine) -> list[float]:
        runs = replace(engine, more_env=env).bench(model, setup.threads, *gpus, "-r", 3, *options)
        return [sum(samples) / len(samples) for samples in runs]

    with _gpus(setup, threads) as (env, gpus):
        ours, upstream = setup.in_turns(label, [setup.ours, setup.upstream], partial(measure, env, gpus))
    for kind, *speeds in zip(("prompt", "generation"), ours, upstream, strict=False):
        yield comparison_row(f"{model.title}, {label}: {kind}", *speeds)


def devices(setup: Setup) -> Iterator[Table]:
    lengths, half = ("-p", PROMPT, "-n", GENERATED), max(setup.threads // 2, 1)
    # Two busy cores are the noisiest case, so there the libraries change places after every run.
    often = replace(setup, turns=4 * setup.turns)
    rows = [
        *_compare(setup, "all offloaded", SMALL, setup.threads, *lengths),
        *_compare(setup, "all offloaded", EXPERTS, setup.threads, *lengths),
        *_compare(setup, "experts on the CPU", EXPERTS, setup.threads, *lengths, *CPU_MOE),
        *_compare(setup, "experts on the CPU", DEEP_EXPERTS, setup.threads, "-p", 64, "-n", 16, *CPU_MOE),
        # Each server has its own cores, so they gain by working at the same time.
        *_compare(often, "eight ubatches", SMALL, half, "-p", 2 * PROMPT, "-n", 0, "-ub", PROMPT // 4, "-r", 1),
    ]
    yield setup.against_upstream(f"Tokens/s on {setup.backend.stem if setup.backend else 'two RPC servers'}", rows)


SECTIONS = {"devices": devices}
