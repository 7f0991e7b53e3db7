"""Every function of the headers with bad arguments, each call in a process with a cap on memory and time."""

import re

import pytest
from support import ROOT, run
from support.bad_arguments import Headers
from support.c_interface import exports
from support.programs import INCLUDES, build, tiny_lora, tiny_model

HEADERS = ["llama-rs.h", *sorted(path.name for path in (ROOT / "include/llama-rs").iterdir())]
ON_A_MODEL = {"llama_model *", "llama_vocab *", "llama_context *", "llama_memory_i *", "llama_batch_ext *"}


@pytest.fixture(scope="module")
def functions():
    return Headers(HEADERS, INCLUDES).functions


@pytest.fixture(scope="module")
def program(ours, functions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad_arguments")
    table = f"static void (*const CALLS[])(const int *) = {{ {', '.join(f'call_{each.name}' for each in functions)} }};"
    includes = "".join(f"#include <{header}>\n" for header in HEADERS)
    (folder / "calls.inc").write_text(includes + "".join(each.source() for each in functions) + table)
    return build(ours, folder, "bad_arguments", f"-I{folder}", with_ggml=True)


@pytest.fixture
def check(program, functions, tmp_path):
    """Makes the calls that `calls_of` gives for each function."""

    def check_calls(scene, kind, calls_of):
        calls = [(number, each, call) for number, each in enumerate(functions) for call in calls_of(each)]
        lines = "".join(" ".join(map(str, (number, *call))) + "\n" for number, _, call in calls)
        files = tiny_model(tmp_path, kind), tiny_lora(tmp_path)
        env = {"LLAMA_RS_MAX_WORKERS": 2, "RUST_BACKTRACE": 0}
        output = run(program, scene, *files, input=lines, cwd=tmp_path, env=env).stdout
        endings = re.findall(r"(.*?)\nended with (\d+)\n", output, re.DOTALL)
        failures = [
            f"{each.describe(call)}: status {status} {printed.strip()[:300]}"
            for (_, each, call), (printed, status) in zip(calls, endings, strict=True)
            if status != "0" or "panicked" in printed
        ]
        assert not failures, "\n".join(failures)
        print(f"{len(calls)} calls of {len({number for number, _, _ in calls})} functions")

    return check_calls


def all_calls(function):
    return [function.good_call(), *function.bad_calls()]


def calls_on_a_model(function):
    return all_calls(function) if any(each.kind in ON_A_MODEL for each in function.parameters) else []


def test_no_c_export_is_left_out(ours, functions):
    exported = exports(ours.path) | exports(ours.path.with_name("libggml_rs.so"))
    assert {each.name for each in functions} == {name for name in exported if not name.startswith("_Z")}


def test_bad_arguments(check):
    check("used", "attention", all_calls)


SCENES = ["fresh", "embeddings", "model_freed", "vocab_only", "no_alloc"]


@pytest.mark.parametrize("scene", SCENES)
def test_good_arguments_at_the_wrong_time(check, scene):
    check(scene, "attention", lambda function: calls_on_a_model(function)[:1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scene", "kind"),
    [*((scene, "attention") for scene in SCENES), ("used", "swa"), ("used", "hybrid")],
)
def test_bad_arguments_at_any_time_and_on_any_memory(check, scene, kind):
    check(scene, kind, calls_on_a_model)
