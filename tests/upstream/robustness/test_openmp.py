"""An OpenMP runtime that pins the host's thread takes no CPU from the library, while `taskset` does."""

import os
import shutil

import pytest
from support import CACHE, run
from support.programs import build, tiny_model

GCC = "libgomp.so.1"
LLVM = CACHE / "releases/conda-9222/lib/libomp.so"
CPUS = sorted(os.sched_getaffinity(0))[:2]
A, B = CPUS[0], CPUS[-1]

pytestmark = pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")
needs_llvm = pytest.mark.skipif(not LLVM.exists(), reason="LLVM's runtime comes with scripts/fetch-releases")

SETTINGS = [
    (GCC, {"OMP_PROC_BIND": "true"}),
    (GCC, {"OMP_PROC_BIND": "spread", "OMP_PLACES": f"{{{B}}},{{{A}}}"}),
    (GCC, {"OMP_PLACES": "threads"}),
    (GCC, {"GOMP_CPU_AFFINITY": f"{A} {B}"}),
    pytest.param(LLVM, {"OMP_PROC_BIND": "close", "OMP_PLACES": "threads"}, marks=needs_llvm),
    pytest.param(LLVM, {"GOMP_CPU_AFFINITY": f"{A} {B}"}, marks=needs_llvm),
    pytest.param(LLVM, {"KMP_AFFINITY": "granularity=fine,compact,1,0"}, marks=needs_llvm),
]


@pytest.fixture(scope="module")
def workers(ours, tmp_path_factory):
    """Gives the CPUs of each thread that works beside the caller, which must be pinned."""
    folder = tmp_path_factory.mktemp("openmp")
    program, model = build(ours, folder, "openmp", "-ldl"), tiny_model(folder)

    def ask(cpus, settings, *runtimes):
        done = run("taskset", "-c", ",".join(map(str, cpus)), program, model, *runtimes, env=settings)
        pinned_to, *lines = done.stdout.splitlines()
        assert pinned_to == "1"
        return [[int(cpu) for cpu in line.split()] for line in lines]

    return ask


@pytest.mark.parametrize("runtime, settings", SETTINGS)
def test_a_pin_by_openmp_takes_no_cpu_away(workers, runtime, settings):
    assert workers(CPUS, settings, runtime) == [CPUS]
    assert workers(CPUS, settings | {"ON_MAIN_THREAD": 1}, runtime) == [CPUS]


@pytest.mark.parametrize("runtime, settings", SETTINGS)
def test_taskset_is_obeyed(workers, runtime, settings):
    assert workers([A], settings, runtime) == []


def test_places_that_name_one_cpu_are_obeyed(workers):
    assert workers(CPUS, {"OMP_PLACES": f"{{{B}}}"}, GCC) == []


@needs_llvm
def test_a_second_runtime_is_not_started(workers, tmp_path):
    second = shutil.copy(LLVM, tmp_path / "libomp-copy.so")
    settings = {"KMP_AFFINITY": "granularity=fine,compact", "ON_MAIN_THREAD": 1}
    assert workers(CPUS, settings, LLVM, second) == [CPUS]
