"""The C programs under memcheck: no bad access, no use of undefined bytes and no leak."""

import pytest
from support import UPSTREAM_BIN, run
from support.programs import SHAPES, build, tiny_model

pytestmark = pytest.mark.slow


@pytest.fixture
def memcheck(tmp_path):
    def check(*command, env=None, **options):
        flags = ["--error-exitcode=99", "--leak-check=full", "--errors-for-leak-kinds=definite", "--fair-sched=yes"]
        done = run("valgrind", *flags, *command, cwd=tmp_path, env=env, **options)
        assert "ERROR SUMMARY: 0 errors" in done.stderr
        return done.stdout

    return check


@pytest.mark.parametrize("kind", SHAPES)
def test_threads(ours, memcheck, tmp_path, kind):
    memcheck(build(ours, tmp_path, "host"), "threads", tiny_model(tmp_path, kind))


def test_plugin(ours, memcheck, tmp_path):
    memcheck(build(ours, tmp_path, "plugin", "-ldl", linked=False), ours.path, tiny_model(tmp_path))


def test_harness(ours, memcheck, tmp_path):
    script = ["library", f"model {tiny_model(tmp_path)}", "context n_ctx=256 n_threads=2 type_k=8"]
    script += ["decode 1 2 3", "logits -1", "decode 999", "last_error"]
    assert str(ours.path) in memcheck(ours.harness, input="\n".join([*script, ""]), env=ours.env)


def test_example(ours, memcheck, tmp_path):
    memcheck(build(ours, tmp_path, "generate", with_ggml=True, sources="examples-c"), tiny_model(tmp_path), "hello")


def test_upstreams_autorelease_test(ours, memcheck, tmp_path):
    ours.assert_answers(UPSTREAM_BIN / "test-autorelease")
    memcheck(UPSTREAM_BIN / "test-autorelease", tiny_model(tmp_path), env=ours.env)
