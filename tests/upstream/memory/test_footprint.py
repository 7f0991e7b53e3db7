"""How much memory a model takes, the estimate of it, and what happens when there is too little."""

import os
import re
import shutil
from collections import namedtuple

import numpy as np
import pytest
from random_models import Shape, random_tensors, write_model
from support import CACHE
from support.memory_cap import capped, forget_cached_pages

os.environ.setdefault("LLAMA_RS_CACHE", str(CACHE))
from benchmark.models import MODELS  # noqa: E402

MIB = 1 << 20
ONE_THREAD = {"n_threads": 1, "n_threads_batch": 1}
Estimate = namedtuple("Estimate", "weights mapped cache compute other total available")
BENCHMARKS = {model.file_name.removesuffix(".gguf"): model for model in MODELS}


def prompt(count):
    """Tokens from all over a vocabulary, which is the worst case for a mapped embedding table."""
    return np.random.default_rng(0).integers(49152, size=count).tolist()


def needed_mib(message, purpose):
    found = re.search(rf"out of memory: ([\d.]+) MiB needed for {purpose}, but only [\d.]+ MiB are left", message)
    assert found, message
    return float(found[1])


def check_footprint(library, path, repack=True):
    context = {"n_ctx": 0, "n_threads": 2, "n_threads_batch": 2}
    estimate = Estimate(*library.script(("estimate", path, repack, 512, context))[0])
    before, *statuses, peak = library.script(
        "peak", ("model", path, {"use_extra_bufts": repack}), ("context", context), ("decode", prompt(512)), "peak"
    )
    assert statuses == [1, 1, 0]
    size = path.stat().st_size
    bound = 1.05 * size + estimate.cache + 80 * MIB
    figures = " | ".join(f"{value / MIB:.0f}" for value in (size, estimate.cache, peak, bound, estimate.total))
    print(f"\n| {path.stem} | {figures} | {estimate.total / (peak - before) - 1:+.1%} |")
    assert peak <= bound
    assert estimate.total == pytest.approx(peak - before, rel=0.1)


@pytest.mark.parametrize("repack", [True, False], ids=["packed", "mapped"])
def test_peak_and_estimate(ours, real_model, repack):
    check_footprint(ours, real_model("smollm2-q8_0.gguf"), repack)


def test_the_estimate_reads_no_weights_and_follows_the_tokens(ours, real_model):
    path = real_model("smollm2-f16.gguf")
    before, few, full, peak, missing, cause = ours.script(
        "peak",
        ("estimate", path, True, 64, {"n_ctx": 2048}),
        ("estimate", path, False, 0, {"n_ctx": 2048}),
        "peak",
        ("estimate", path.with_name("absent.gguf"), True, 0),
        "last_error",
    )
    few, full = Estimate(*few), Estimate(*full)
    assert peak - before < path.stat().st_size / 8
    assert (full.cache, few.mapped, full.mapped) == (32 * few.cache, 0, full.weights)
    assert few.total == few.weights + few.cache + few.compute + few.other < few.available
    assert missing == [] and "absent.gguf" in cause


@pytest.mark.parametrize("load_mode", [0, 3], ids=["read", "locked"])
def test_weights_that_must_be_in_memory_and_do_not_fit_are_refused(ours, real_model, tmp_path, load_mode):
    path = real_model("smollm2-f16.gguf")
    with capped(ours, 128 * MIB, tmp_path) as library:
        loaded, cause = library.script(("model", path, {"load_mode": load_mode}), "last_error")
    assert loaded == 0
    assert needed_mib(cause, "the weights") == pytest.approx(path.stat().st_size / MIB, rel=0.02)


def test_a_context_outlives_running_out_of_memory(ours, tmp_path):
    shape = Shape(layers=2, width=64, feed_forward=64, heads=64, kv_heads=64, head_size=128, vocab_size=20000)
    path = write_model(tmp_path / "wide-cache.gguf", shape, random_tensors(shape))
    context = {"n_ctx": 8192, "n_seq_max": 64, "n_ubatch": 16, "type_k": 0, "type_v": 0} | ONE_THREAD
    start = [("model", path), ("context", context), "decode 1 2 3"]
    rest = ["decode 4", "logits -1"]
    expected = ours.script(*start, *rest)[-1]

    # Each sequence starts a block of 64 cells, which take 8 MiB, so the cache runs out after some of these.
    fill = [("decode", [f"1/{sequence}"] * 32) for sequence in range(1, 40)]
    with capped(ours, 128 * MIB, tmp_path) as library:
        answers = library.script(*start, *fill, "last_error", *(f"seq_rm {n} -1 -1" for n in range(1, 40)), *rest)
        statuses, cause = answers[len(start) :][: len(fill)], answers[len(start) + len(fill)]
        assert statuses == sorted(statuses, reverse=True) and (statuses[4], statuses[-1]) == (0, -2)
        assert needed_mib(cause, "the KV cache") == 8
        assert answers[-1].tobytes() == expected.tobytes()

        every_row = ("decode", [f"1/{1 + index % 63}!" for index in range(2048)])
        *_, status, cause, _, logits = library.script(*start, every_row, "last_error", *rest)
        assert status == -2 and needed_mib(cause, ".*") > 128
        assert logits.tobytes() == expected.tobytes()


def test_a_huge_context_costs_nothing_or_is_refused(ours, real_model, tmp_path):
    with capped(ours, 256 * MIB, tmp_path) as library:
        script = [("model", real_model("smollm2-q4_k_m.gguf")), ("context", {"n_ctx": 1 << 28}), "last_error"]
        loaded, created, cause, *usable = library.script(*script, ("context", ONE_THREAD), "decode 1 2")
    assert (loaded, usable) == (1, [1, 0])
    assert created or "MiB needed for" in cause


def generate(library, path, context, tokens, steps):
    """The logits after a prompt and some single tokens, the peak, and the bytes read from storage for those."""
    script = [("model", path), ("context", context), ("decode", tokens), "disk_reads"]
    answers = library.script(*script, *(("decode", token) for token in steps), "logits -1", "peak", "disk_reads")
    loaded, created, decoded, before, *statuses, logits, peak, after = answers
    assert (loaded, created, {decoded, *statuses}) == (1, 1, {0}), library.log
    return logits, peak, after - before


def check_half_its_size(ours, path, tmp_path, steps):
    """Returns the bytes read from storage for each generated token."""
    context = {"n_ctx": 512} | ONE_THREAD
    expected, *_ = generate(ours, path, context, [1, 2, 3], steps)
    forget_cached_pages(path)
    with capped(ours, path.stat().st_size // 2, tmp_path) as library:
        logits, peak, read = generate(library, path, context, [1, 2, 3], steps)
        assert "larger than the available memory" in library.log
    assert logits.tobytes() == expected.tobytes()
    print(f"\n{path.stem}: peak {peak / MIB:.0f} MiB, {read / len(steps) / MIB:.1f} MiB read for each token")
    return read / len(steps)


def test_a_dense_model_runs_under_half_its_size(ours, real_model, tmp_path):
    path = tmp_path / "copy.gguf"
    shutil.copy(real_model("smollm2-q8_0.gguf"), path)
    check_half_its_size(ours, path, tmp_path, [4])


@pytest.mark.slow
@pytest.mark.parametrize("name", BENCHMARKS)
def test_benchmark_model(ours, name):
    check_footprint(ours, BENCHMARKS[name].path)


@pytest.mark.slow
def test_experts_run_under_half_their_size_and_only_routed_ones_are_read(ours, tmp_path):
    model = BENCHMARKS["qwen3-30b-a3b-4l-q4_0"]
    shape = model.shape
    routed = shape.layers * shape.experts_used * 3 * shape.width * shape.feed_forward * 18 / 32
    assert 0 < check_half_its_size(ours, model.path, tmp_path, prompt(48)) <= routed


@pytest.mark.slow
def test_the_1_5b_model_generates_at_the_end_of_4096_tokens_within_1_4_gb(ours, tmp_path):
    path, context = BENCHMARKS["r1-1.5b-q4_k_m"].path, {"n_ctx": 4096, "n_threads": 2, "n_threads_batch": 2}
    with capped(ours, 1_400_000_000, tmp_path) as library:
        logits, peak, _ = generate(library, path, context, prompt(4088), prompt(8))
    print(f"\n{path.stem}: peak {peak / 1e9:.2f} GB with a full cache")
    assert np.isfinite(logits).all() and peak <= 1.4e9
