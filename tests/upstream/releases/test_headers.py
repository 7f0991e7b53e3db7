"""The comparison program, compiled against each header, gives the default build's logits bit for bit."""

import os

import pytest
from known import B9222, JANUARY_2025, RELEASES
from random_models import Shape, random_tensors, write_model
from support import CACHE, ROOT, Library, run
from support.bridging import compile_harness, fork, linked, logits_of

SONAME = "-DLLAMA_SONAME=libllama.so.0"


@pytest.mark.parametrize("version", ["0.3.19", "0.3.34"])
def test_release(bridge, ours, model, version):
    headers = RELEASES / f"python-{version}/include"
    built = bridge(headers, SONAME)
    assert logits_of(linked(built, headers), model) == logits_of(ours, model)
    assert "warning" not in built.log


def test_a_field_added_in_the_middle(bridge, ours, model, tmp_path):
    edits = [(r"uint32_t n_seq_max;", r"\g<0> int64_t ring_slots;"), (r"bool use_mmap;", r"bool use_tcm; \g<0>")]
    headers = fork(RELEASES / "python-0.3.34/include", tmp_path / "include", *edits)
    built = bridge(headers, SONAME)
    assert logits_of(linked(built, headers), model) == logits_of(ours, model)
    assert "llama_context_params.ring_slots" in built.log and "llama_model_params.use_tcm" in built.log


def test_cargo_alone(ours, for_9222, tmp_path):
    """A debug build, in which the core is compiled for the first header only."""
    folder = CACHE / "releases/cargo-target"
    library = folder / "debug/libllama.so"

    def cargo(headers, **settings):
        env = {"LLAMA_ABI_HEADERS": headers, "CARGO_TARGET_DIR": folder, "CARGO_PROFILE_DEV_DEBUG": 0} | settings
        run("cargo", "build", "--locked", "--no-default-features", "-p", "libllama-rs", env=env, cwd=ROOT)
        (core,) = folder.glob("abi/*/debug/libllama.a")
        return os.stat(core).st_mtime_ns

    first = cargo(B9222 / "include")
    for_9222.swap("check", library, "--program", B9222 / "bin/llama-cli")
    assert cargo(JANUARY_2025 / "include", LLAMA_SONAME="libllama.so") == first
    for_9222.swap("check", library, "--program", JANUARY_2025 / "bin/llama-cli")

    bridged = Library(library, compile_harness(tmp_path / "harness", JANUARY_2025 / "include", library), False)
    model = write_model(tmp_path / "model.gguf", Shape(), random_tensors(Shape()))
    assert logits_of(bridged, model) == logits_of(ours, model)
