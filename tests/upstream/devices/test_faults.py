"""What goes wrong with a device is an error that names it, and the library goes on."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
from random_models.files import write_hollow
from support import STRICT, UPSTREAM_BIN, run
from support.agreement import assert_close
from support.cases import FAMILIES

SHAPE = FAMILIES["llama"]
ANSWER = ["context", "decode 1 2 3", "logits -1"]
SMALL_MEMORY = {"under": ["prlimit", f"--as={400 << 20}"]}


def test_too_little_memory_for_the_weights(ours, own_servers, model, tmp_path):
    servers, env = own_servers(**SMALL_MEMORY)
    large = write_hollow(tmp_path / "large.gguf", SHAPE.but(layers=32, width=2048, feed_forward=2048))
    fits = [("model", model(SHAPE, "F16")), *ANSWER]
    loaded, error, *_, found = replace(ours, device_env=env).script(("model", large), "last_error", *fits)
    assert loaded == 0
    assert "out of memory" in error and f"the weights on device RPC0 ({servers[0].endpoint})" in error
    assert_close(found, ours.script(*fits)[-1])


@pytest.mark.parametrize(
    ("context", "purpose"),
    [
        ({"n_ctx": 1 << 21}, "the KV cache"),
        ({"n_ctx": 1 << 16, "n_batch": 8192, "n_ubatch": 8192}, "a ubatch's buffers"),
    ],
)
def test_too_little_memory_for_a_context(ours, own_servers, model, context, purpose):
    load, library = ("model", model(SHAPE, "F16")), replace(ours, device_env=own_servers(**SMALL_MEMORY)[1])
    _, created, error, *_, found = library.script(load, ("context", context), "last_error", *ANSWER)
    assert created == 0
    assert "out of memory" in error and f"{purpose} on device RPC0" in error
    assert_close(found, ours.script(load, *ANSWER)[-1])


def test_too_little_memory_for_a_batch_leaves_the_context_as_it_was(ours, own_servers, model):
    """It has more outputs than the context made room for."""
    load = ("model", model(SHAPE.but(vocab_size=120_000, tied_output=True), "Q4_0"), {"share": [1, 1]})
    start = [load, ("context", {"n_ctx": 2048, "n_ubatch": 1024, "n_outputs_max": 1}), "decode 1 2 3"]
    library, onward = replace(ours, device_env=own_servers(**SMALL_MEMORY)[1]), ["seq_bounds", "decode 4", "logits -1"]
    *_, status, error, bounds, _, found = library.script(*start, ("decode", ["5!"] * 1024), "last_error", *onward)
    assert status == -2 and "out of memory" in error and "RPC1" in error
    *_, expected_bounds, _, expected = library.script(*start, *onward)
    assert bounds == expected_bounds
    assert_close(found, expected, 1e-6)


def test_a_server_that_has_gone_before_the_load(ours, own_servers, model):
    (_, second), env = own_servers()
    path, pipes = model(SHAPE, "F16"), dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen(ours.harness, env=os.environ | ours.env | env, text=True, **pipes) as harness:
        print("supports", file=harness.stdin, flush=True)
        assert harness.stdout.readline() == "[1,1]\n"
        second.process.kill()
        second.process.wait()
        output, _ = harness.communicate(f"model {path}\nlast_error\nmodel {path} device=0\ncontext\ndecode 1 2\n")
    assert output.splitlines() == ["[0]", f'["device RPC1 ({second.endpoint}) cannot be reached"]', "[1]", "[1]", "[0]"]


@pytest.mark.parametrize(
    ("load", "cause"),
    [
        ({"split_mode": 0, "main_gpu": 2}, "main_gpu is 2, but there are only 2 devices"),
        ({"share": [1, -1]}, "tensor_split"),
        ({"override": "CPU:(ffn"}, "the tensor override '(ffn'"),
    ],
)
def test_bad_settings(offloaded, model, load, cause):
    loaded, error = offloaded.script(("model", model(SHAPE, "F16"), load), "last_error")
    assert loaded == 0 and cause in error


def test_a_ggml_of_another_major_version_is_named_and_the_cpu_runs_the_model(ours, device_env, model, tmp_path):
    other = tmp_path / "other.so"
    run(
        "cc",
        "-shared",
        "-fPIC",
        *STRICT,
        "-xc",
        "-",
        "-o",
        other,
        input='char * ggml_version(void) { return "2.0.0"; }',
    )
    commands = [("model", model(SHAPE, "F16")), *ANSWER]
    library = replace(ours, device_env=device_env)
    supports, *_, found = library.script("supports", *commands, env={"LD_PRELOAD": f"{ours.path}:{other}"})
    assert supports == [0, 0]
    assert "cannot drive the ggml in" in library.log and "its version is 2.0.0" in library.log
    assert (found == ours.script(*commands)[-1]).all()


def test_a_program_without_ggml_names_a_folder(ours, tmp_path):
    def supports_rpc(**env):
        code = f"import ctypes; print(ctypes.CDLL({str(ours.path)!r}).llama_supports_rpc() & 1)"
        return int(run(sys.executable, "-c", code, env=env).stdout)

    assert [supports_rpc(), supports_rpc(LLAMA_RS_GGML=UPSTREAM_BIN)] == [0, 1]


def test_a_folder_without_ggml_is_an_error(ours, model, tmp_path):
    code = f"""
import ctypes
class Params(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_char * 128)]
llama = ctypes.CDLL({str(ours.path)!r})
llama.llama_model_default_params.restype = Params
print(llama.llama_model_load_from_file({bytes(model(SHAPE, "F16"))!r}, llama.llama_model_default_params()))
"""
    done = run(sys.executable, "-c", code, env={"LLAMA_RS_GGML": tmp_path})
    assert done.stdout == "0\n" and f"LLAMA_RS_GGML: no libggml.so in {tmp_path} loads" in done.stderr
