"""Fixtures for comparing our library with upstream's."""

import functools
import os
import shutil
import sys
from pathlib import Path

import pytest
from support import (
    CACHE,
    ROOT,
    STRICT,
    UPSTREAM_BIN,
    UPSTREAM_INCLUDES,
    UPSTREAM_SOURCE,
    Library,
    bridging,
    cmake_build,
    run,
)

# Tests write models with upstream's `gguf` package.
sys.path.append(str(UPSTREAM_SOURCE / "gguf-py"))

from random_models import random_tensors, write_model  # noqa: E402
from random_models.block_formats import Codec, convert  # noqa: E402
from support.exactness import Reference, random_tokens  # noqa: E402


def pytest_terminal_summary(terminalreporter):
    """Hands the reasons for skips to the script that runs the suite, which shows them last."""
    with open(os.environ.get("LLAMA_RS_NOT_TESTED", os.devnull), "a") as untested:
        for report in terminalreporter.stats.get("skipped", []):
            print(f"{report.longrepr[2].removeprefix('Skipped: ')} ({Path(report.fspath).name})", file=untested)


def _existing(path, remedy):
    if not path.exists():
        pytest.fail(f"{path} is missing: run {remedy}", pytrace=False)
    return path


@pytest.fixture(scope="session")
def harness(tmp_path_factory):
    """The harness program, compiled against upstream's header and linked against upstream's library."""
    _existing(UPSTREAM_BIN / "libllama.so", "scripts/build-upstream")
    program = tmp_path_factory.mktemp("harness") / "harness"
    sources = sorted((ROOT / "tests/harness").glob("*.c"))
    libraries = [f"-L{UPSTREAM_BIN}", f"-Wl,-rpath,{UPSTREAM_BIN}", "-lllama", "-lggml", "-lggml-base", "-ldl", "-lm"]
    run(
        "cc",
        "-std=gnu11",
        "-g",
        "-Wl,-z,lazy,--no-as-needed",
        *STRICT,
        *UPSTREAM_INCLUDES,
        *sources,
        "-o",
        program,
        *libraries,
    )
    return program


@pytest.fixture(scope="session")
def upstream(harness):
    drain = harness.with_name("drain-log.so")
    run("c++", "-shared", "-fPIC", *STRICT, ROOT / "tests/upstream/support/drain_log.cpp", "-o", drain)
    return Library(UPSTREAM_BIN / "libllama.so.1", harness, preloaded=False, tool_preload=drain)


@pytest.fixture(scope="session")
def ours(harness):
    """The release build, or the file that LLAMA_RS_TEST_LIBRARY names."""
    release = Path(os.environ.get("CARGO_TARGET_DIR") or ROOT / "target") / "release/libllama.so"
    path = Path(os.environ.get("LLAMA_RS_TEST_LIBRARY") or release).resolve()
    return Library(_existing(path, "cargo build --release"), harness, preloaded=True)


@pytest.fixture(scope="session")
def both(ours, upstream):
    """Runs one script on each library and returns our answers and upstream's."""
    return lambda *commands: (ours.script(*commands), upstream.script(*commands))


@pytest.fixture(scope="session")
def real_model():
    """Gives the path of a model that scripts/fetch-models made, by its file or folder name."""
    return lambda name: _existing(CACHE / "models" / name, "scripts/fetch-models")


@pytest.fixture(scope="session")
def cargo_options(ours):
    """Makes CMake reuse the build of ours that is under test."""
    profile = ours.path.parent.name.replace("debug", "dev")
    return [f"-DLLAMA_RS_CARGO_TARGET_DIR={ours.path.parents[1]}", f"-DLLAMA_RS_CARGO_PROFILE={profile}"]


@pytest.fixture(scope="session")
def prefix(cargo_options, tmp_path_factory):
    """An installation that was moved afterwards, and whose build folder is gone."""
    folder = tmp_path_factory.mktemp("install")
    cmake_build(ROOT, folder / "build", *cargo_options)
    run("cmake", "--install", folder / "build", "--prefix", folder / "first")
    shutil.rmtree(folder / "build")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def quantize(upstream, tmp_path):
    """Converts a model with stock llama-quantize."""

    def convert(source, file_type, *options):
        target = tmp_path / f"{source.stem}-{file_type}.gguf"
        upstream.tool("llama-quantize", "--allow-requantize", *options, source, target, file_type, 1)
        return target

    return convert


@pytest.fixture(scope="session")
def codec():
    return Codec(UPSTREAM_BIN)


@pytest.fixture
def model_of_type(codec, tmp_path):
    """Writes a model with random weights whose matrices all have one type, also one that no file type has."""

    def write(shape, kind):
        wide = write_model(tmp_path / "wide.gguf", shape, random_tensors(shape))
        return convert(wide, tmp_path / f"{kind.name}.gguf", lambda _: kind, codec.encode)

    return write


@pytest.fixture
def reference(upstream, quantize):
    """Finds the truth for a model, and the errors that are allowed against it."""

    def make(path, tokens=None, **options):
        return Reference(upstream, path, quantize(path, "F32"), tokens or random_tokens(), **options)

    return make


@pytest.fixture
def model(quantize, tmp_path):
    """Writes a model with random weights."""

    def write(shape, file_type, *options, keys=None, extra=None):
        tensors = random_tensors(shape) | (extra or {})
        path = write_model(tmp_path / f"{len(list(tmp_path.iterdir()))}.gguf", shape, tensors, keys)
        return quantize(path, file_type, *options)

    return write


@pytest.fixture(scope="session")
def bridge(cargo_options, tmp_path_factory):
    """Builds our library for the llama.h in a folder, with further options for CMake."""
    return functools.cache(
        lambda headers, *options: bridging.build(tmp_path_factory.mktemp("bridge"), headers, *cargo_options, *options)
    )
