"""The stock programs and llama-cpp-python, with GPUs."""

import re
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
from support import UPSTREAM_SOURCE
from support.binding import run_python
from support.server import serve

CAPITALS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Germany": "Berlin"}


@pytest.fixture
def chat_model(real_model):
    return real_model("smollm2-q8_0.gguf")


@pytest.mark.parametrize("slots", [[], ["--parallel", 4]], ids=["unified", "separate"])
def test_the_server_fits_serves_in_parallel_and_restores_a_slot(offloaded, chat_model, tmp_path, slots):
    servers = offloaded.device_env.pop("LLAMA_ARG_RPC", None)
    options = [
        "-m",
        chat_model,
        "-lv",
        4,
        "--slot-save-path",
        tmp_path,
        *slots,
        *(["--rpc", servers] if servers else []),
    ]
    with serve(offloaded, tmp_path, *options) as server:
        with ThreadPoolExecutor(len(CAPITALS)) as pool:
            answers = pool.map(lambda country: server.chat(f"What is the capital of {country}?", 12), CAPITALS)
        for capital, answer in zip(CAPITALS.values(), answers, strict=True):
            assert capital in answer.choices[0].message.content

        server.assert_restores_a_slot("The days of the week are Monday, Tuesday,", 6)
    log = (tmp_path / "server.log").read_text()
    assert "successfully fit params" in log and "offloaded 31/31 layers" in log


def test_fit_leaves_layers_on_the_host_when_the_gpus_are_short(offloaded, chat_model):
    listed = offloaded.tool("llama-completion", "--list-devices").stdout
    free = [int(mib) for mib in re.findall(r"(\d+) MiB free", listed)]
    assert len(free) == 2
    margins = ",".join(str(mib - 70) for mib in free)
    options = ["-m", chat_model, "-c", 512, "-ub", 32, "-lv", 4, "--fit-target", margins, "-no-cnv", "--temp", 0]
    done = offloaded.tool("llama-completion", *options, "-n", 4, "-p", "The capital of France is")
    assert "Paris" in done.stdout
    assert 0 < int(re.findall(r"offloaded (\d+)/31", done.stderr)[-1]) < 31


def test_imatrix_sees_the_products_on_gpus(ours, offloaded, chat_model, tmp_path):
    def sums(library, name):
        text = UPSTREAM_SOURCE / "README.md"
        options = ["-m", chat_model, "-f", text, "-c", 64, "--chunks", 1, "-lv", 4, "-o", tmp_path / name]
        assert ("offloaded 31/31" in library.tool("llama-imatrix", *options).stderr) == (library is offloaded)
        tensors = gguf.GGUFReader(tmp_path / name).tensors
        return {tensor.name: tensor.data for tensor in tensors if tensor.name.endswith((".in_sum2", ".counts"))}

    found, expected = sums(offloaded, "gpus.gguf"), sums(ours, "cpu.gguf")
    assert found.keys() == expected.keys() and len(found) > 400
    assert all(np.linalg.norm(found[name] - sums) <= 0.1 * np.linalg.norm(sums) for name, sums in expected.items())


def test_llama_cpp_python_offloads(ours, device_env, chat_model, tmp_path):
    """Its ggml is loaded privately. The binding has no option for RPC servers, so they are added by hand."""
    code = """
        import ctypes, os, llama_cpp
        ggml = ctypes.CDLL("llama_cpp/lib/libggml.so")
        ggml.ggml_backend_load_all()
        for server in filter(None, os.environb.get(b"LLAMA_ARG_RPC", b"").split(b",")):
            add_server = ggml.ggml_backend_rpc_add_server
            add_server.restype = ctypes.c_void_p
            ggml.ggml_backend_register(ctypes.c_void_p(add_server(server)))
        llm = Llama(model, n_ctx=256, n_gpu_layers=-1, tensor_split=[1, 2])
        text = llm("The capital of France is", max_tokens=4, temperature=0)["choices"][0]["text"]
        result = [llama_cpp.llama_supports_gpu_offload(), text]
    """
    (supported, text), log = run_python(ours, tmp_path, chat_model, code, device_env)
    assert supported and "Paris" in text
    assert "offloaded 31/31 layers" in log
