"""Detection and placement on stand-ins for the boards' kernels: see board.c."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from random_models import Shape, random_tensors, write_model
from support import emulated, run
from support.exactness import error

KERNEL = Path(__file__).with_name("board.c")
VMADOT = Path(__file__).with_name("vmadot.c")
X60, X100, A100 = 0x8000000058000001, 0x8000000058000002, 0x8000000041000002
V_ZBA_ZBB, ZVFH = 0b11111, 1 << 30
SHAPE = Shape(layers=1, feed_forward=256, vocab_size=64)


def mask(cpus):
    return sum(1 << cpu for cpu in cpus)


@dataclass(frozen=True)
class Board:
    core: str
    ids: list
    isa: str
    extensions: int | None
    unit: range = range(0)
    ai: range | None = None
    vendor: int = 0x710
    preloads: tuple = (KERNEL, VMADOT)

    def variables(self, folder):
        folder.mkdir()
        paragraph = "processor\t: {}\nisa\t\t: {}\nmmu\t\t: sv39\nmvendorid\t: {:#x}\nmarchid\t\t: {:#x}\n\n"
        text = "".join(paragraph.format(cpu, self.isa, self.vendor, id) for cpu, id in enumerate(self.ids))
        (folder / "cpuinfo").write_text(text)
        variables = {
            "CPUINFO": folder / "cpuinfo",
            "LOG": folder / "log",
            "CPUS": mask(range(min(len(self.ids), 8))),
            "UNIT_CPUS": mask(self.unit),
            "AI_CPUS": self.ai and mask(self.ai),
            "EXTENSIONS": self.extensions,
        }
        return {f"BOARD_{name}": value for name, value in variables.items() if value is not None}


K1_OLD = Board("vlen256", [X60] * 8, "rv64imafdcv_sscofpmf_sstc_zicbom", None, unit=range(4))
K1 = replace(K1_OLD, isa="rv64imafdcv_zfh_zba_zbb_zve64d_zvfh", extensions=V_ZBA_ZBB)
K3 = Board("vlen1024", [X100] * 8 + [A100] * 8, K1.isa, V_ZBA_ZBB | ZVFH, unit=range(8, 16), ai=range(8, 16))
PLAIN = Board("rv64gc", [0x8000000000000007] * 4, "rv64imafdc", 0b11, vendor=0x489)


@dataclass
class Outcome:
    logits: np.ndarray
    log: str
    tier: str
    host: tuple  # Whether it ran vector code, and its affinity at the end.
    threads: set  # The affinities of the other threads that did.


@pytest.fixture
def small(quantize, tmp_path):
    return quantize(write_model(tmp_path / "small.gguf", SHAPE, random_tensors(SHAPE)), "Q4_0")


@pytest.fixture
def on_board(small, tmp_path_factory):
    """Loads a model, and decodes a prompt and then one token, whose steps have one task each."""

    def decode(board, threads=2, **settings):
        folder = tmp_path_factory.mktemp("board") / "run"
        variables = board.variables(folder) | settings
        library = emulated.library(folder / "harness", board.core, *board.preloads, **variables)
        context = {"n_ctx": 256, "n_threads": threads, "n_threads_batch": threads}
        # The last context is freed, so that its threads end and report.
        script = [
            ("model", small),
            ("context", context),
            "decode 1 2 3 4 5",
            "decode 6",
            "logits -1",
            "context n_ctx=1",
        ]
        *statuses, logits, _ = library.script(*script)
        assert statuses == [1, 1, 0, 0], library.log
        *threads, (host, affinity) = [line.split() for line in (folder / "log").read_text().splitlines()]
        assert {event for event, _ in threads} <= {"thread-with-vectors"}
        tier = re.search(r"kernels = (\S+)", library.log)[1]
        host = (host == "host-with-vectors", int(affinity, 0))
        return Outcome(logits, library.log, tier, host, {int(affinity, 0) for _, affinity in threads})

    return decode


@pytest.mark.parametrize("board", [K1_OLD, K1, K3], ids=["k1-linux-6.1", "k1-linux-6.6", "k3"])
def test_only_our_workers_use_the_matrix_cores(on_board, board):
    outcome, plain = on_board(board), on_board(PLAIN)
    assert (outcome.tier, outcome.host, outcome.threads) == ("vmadot", (False, 0xFF), {mask(board.unit)})
    assert (plain.tier, plain.host, plain.threads) == ("portable", (False, 0xF), set())
    assert error(np.atleast_2d(outcome.logits), np.atleast_2d(plain.logits)) < 1e-3


def test_one_thread_is_a_worker_too(on_board):
    outcome = on_board(K3, threads=1)
    assert (outcome.host, outcome.threads) == ((False, 0xFF), {0xFF00})


@pytest.mark.parametrize(
    ("board", "settings", "said"),
    [
        pytest.param(replace(K1, preloads=(KERNEL,)), {}, "SIGILL", id="k1-without-the-unit"),
        pytest.param(replace(K1, unit=range(3)), {}, "vmadot kernels are not used", id="k1-with-a-core-that-lacks-it"),
        pytest.param(replace(K3, ai=None), {}, "/proc/set_ai_thread", id="k3-without-the-gate"),
        pytest.param(replace(K3, core="vlen256"), {}, "vmadot kernels are not used", id="k3-with-short-vectors"),
        pytest.param(K1, {"LLAMA_RS_TIER": "rvv-zvfh"}, "", id="k1-turned-off"),
        pytest.param(K3, {"LLAMA_RS_TIER": "rvv-zvfh"}, "", id="k3-turned-off"),
        pytest.param(K3, {"SPACEMIT_PERFER_CORE_ARCH": "5064"}, "not all of cores 0-7", id="k3-on-its-x100"),
    ],
)
def test_falls_back_to_rvv_on_the_ordinary_cores(on_board, board, settings, said):
    outcome = on_board(board, **settings)
    assert (outcome.tier, outcome.host) == ("rvv-zvfh", (True, 0xFF))
    assert said in outcome.log


def test_listed_ai_cores_are_kept_with_rvv(on_board):
    outcome = on_board(K3, SPACEMIT_PERFER_CORE_ID="9", LLAMA_RS_TIER="rvv-zvfh")
    assert (outcome.tier, outcome.host, outcome.threads) == ("rvv-zvfh", (False, 0xFF), {1 << 9})


def test_a_bad_list_and_too_many_threads_get_warnings(on_board):
    outcome = on_board(K3, threads=16, SPACEMIT_PERFER_CORE_ID="8,99", SPACEMIT_MEM_BACKEND="x")
    assert (outcome.tier, outcome.threads) == ("vmadot", {0xFF00})
    assert "SPACEMIT_PERFER_CORE_ID is ignored: this process may not use core 99" in outcome.log
    assert outcome.log.count("16 threads were asked for, but 8 run, on cores 8-15") == 1


@pytest.mark.parametrize("ends", [(12, 12), (10, 10), (9, 9), (16, 8)], ids=["4+4", "2+6", "1+7", "shared"])
def test_two_processes_at_once(on_board, ends):
    shares = [range(8, ends[0]), range(ends[1], 16)]

    def job(cpus):
        return on_board(K3, threads=len(cpus), SPACEMIT_PERFER_CORE_ID=",".join(map(str, cpus)))

    with ThreadPoolExecutor() as pool:
        first, second = outcomes = list(pool.map(job, shares))
    assert first.logits.tobytes() == second.logits.tobytes()
    for outcome, cpus in zip(outcomes, shares, strict=True):
        # The kernels are checked on a thread that may be on any of the cores. Each worker is on one.
        assert outcome.tier == "vmadot"
        assert set() < outcome.threads <= {mask(cpus), *(1 << cpu for cpu in cpus)}


@contextmanager
def after_a_prompt(board, model, folder, **settings):
    """A harness that waits for more commands."""
    variables = board.variables(folder) | settings
    library = emulated.library(folder / "harness", board.core, *board.preloads, **variables)
    with subprocess.Popen(library.harness, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as harness:
        print(f"model {model}\ncontext n_ctx=256 n_threads_batch=1\ndecode 1 2", file=harness.stdin, flush=True)
        assert [harness.stdout.readline().strip() for _ in range(3)] == ["[1]", "[1]", "[0]"]
        yield harness


def test_a_killed_process_leaves_nothing_in_the_way(on_board, small, tmp_path):
    with after_a_prompt(K3, small, tmp_path / "victim") as victim:
        victim.kill()
    assert on_board(K3).tier == "vmadot"


def test_workers_that_are_let_onto_a_k1s_other_cores_give_the_same_logits(small, tmp_path):
    def second_prompt(folder, widen):
        with after_a_prompt(K1, small, folder, BOARD_WIDENED=folder / "widened") as harness:
            if widen:
                (folder / "widened").touch()
            answers, _ = harness.communicate("decode 3 4 5\nlogits -1\ncontext n_ctx=1\n")
        assert harness.returncode == 0
        assert ("thread-with-vectors 0xff\n" in (folder / "log").read_text()) == widen
        return answers

    assert second_prompt(tmp_path / "widened", True) == second_prompt(tmp_path / "held", False)


@pytest.mark.parametrize(("board", "cores"), [(K1, "0-3"), (K3, "8-15")], ids=["k1", "k3"])
def test_self_check(board, cores, tmp_path):
    command = emulated.command(board.core, *board.preloads, **board.variables(tmp_path / "run"))
    report = run(*command, emulated.SELF_CHECK, "--no-speed").stdout
    assert re.findall(r"^(\S+) +passed$", report, re.MULTILINE) == ["rvv", "rvv-zvfh", "vmadot"]
    assert f"In use: vmadot, on cores {cores}" in report
