"""The library as a guest: on small stacks, as a plug-in, short of memory or disk, and over many lives."""

import os

import pytest
from support import UPSTREAM_SOURCE, run
from support.programs import SHAPES, build, tiny_model
from support.vocabularies import TOKENIZERS, tiny_vocabulary


@pytest.fixture(scope="module")
def host(ours, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    program = build(ours, folder, "host")
    # What glibc keeps in a thread's cache counts as in use.
    env = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    return lambda case, kind="attention": run(program, case, tiny_model(folder, kind), cwd=folder, env=env).stdout


@pytest.fixture(scope="module")
def starved(ours, tmp_path_factory):
    return build(ours, tmp_path_factory.mktemp("starved"), "starved")


@pytest.mark.parametrize("kind", SHAPES)
def test_threads_with_small_stacks_share_a_model(host, kind):
    host("threads", kind)


def test_there_are_no_more_threads_than_cpus_at_the_start(host):
    cpus = len(os.sched_getaffinity(0))
    assert min(cpus, 2) <= int(host("crowd")) <= cpus


def test_a_save_that_fails_or_is_killed_leaves_the_old_file(host):
    host("interrupted_saves")


def test_a_forked_child_uses_what_its_parent_was_using(host):
    host("forks")


def test_the_hosts_own_bus_errors_stay_its_own(host):
    host("own_faults")


def test_callbacks_may_throw_and_end_their_thread(ours, tmp_path):
    run(build(ours, tmp_path, "unwinding"), tiny_model(tmp_path))


@pytest.fixture(scope="module")
def survives(ours, tmp_path_factory):
    folder = tmp_path_factory.mktemp("failing")
    program = build(ours, folder, "failing")

    def check(step, model):
        done = run(program, step, model, cwd=folder)
        traces = zip(done.stdout.split(), done.stderr.split("\nallocation "), strict=False)
        assert "survived" in done.stdout and [trace for outcome, trace in traces if outcome == "died"] == []

    return check


def test_any_large_allocation_may_fail(survives, tmp_path):
    survives("life", tiny_model(tmp_path, "swa", vocab_size=262_144))


def test_so_may_those_of_a_real_vocabulary(survives, real_model):
    for name in ["gemma-4", "qwen2"]:
        survives("vocabulary", UPSTREAM_SOURCE / f"models/ggml-vocab-{name}.gguf")
    survives("vocabulary", real_model("SmolLM2-135M-Instruct"))


def test_memory_is_flat_over_a_thousand_lives(host):
    before, after = ([int(word) for word in line.split()] for line in host("cycles").splitlines())
    print(f"heap bytes, resident KiB, KiB of addresses and open files: {before}, then {after}")
    heap, resident, addresses, files = (second - first for first, second in zip(before, after, strict=True))
    # The smallest leak in each life would be 32 bytes of heap, or a page.
    assert heap < 16_000 and resident < 1000 and addresses < 1000 and files == 0


def test_dlopen_and_dlclose_leave_nothing_behind(ours, tmp_path):
    run(build(ours, tmp_path, "plugin", "-ldl", linked=False), ours.path, tiny_model(tmp_path))


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_a_text_that_memory_does_not_suffice_for_is_refused(starved, tmp_path, tokenizer):
    assert "refused" in run(starved, tiny_vocabulary(tmp_path, tokenizer)).stdout


def test_so_are_grammars_chats_and_json_files(starved, tmp_path):
    (tmp_path / "config.json").write_text("[" + '{"a":0},' * 200_000 + "0]")
    (tmp_path / "model.safetensors").touch()
    run(starved, tiny_vocabulary(tmp_path, "rwkv"), tmp_path)
