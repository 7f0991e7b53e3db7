"""llama-cpp-python with only libllama replaced."""

import json
import shutil
import sys
import textwrap

import numpy as np
import pytest
from support import UPSTREAM_BIN, UPSTREAM_PYTHON, run


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs code that sets `result`, with the package laid out as in its wheel and one library in it."""

    def run_code(library, model, code):
        folder = tmp_path_factory.mktemp("site")
        lib = shutil.copytree(UPSTREAM_PYTHON / "llama_cpp", folder / "llama_cpp") / "lib"
        lib.mkdir()
        for stock in [*UPSTREAM_BIN.glob("libggml*"), *UPSTREAM_BIN.glob("libmtmd*")]:
            (lib / stock.name).symlink_to(stock)
        (lib / "libllama.so").symlink_to(library.path)
        start = f"import json\nfrom llama_cpp import Llama\nmodel = {str(model)!r}\n"
        end = "print(json.dumps([result, [line.split()[-1] for line in open('/proc/self/maps')]]))"
        done = run(sys.executable, "-c", start + textwrap.dedent(code) + "\n" + end, cwd=folder)
        result, mapped = json.loads(done.stdout)
        assert {file for file in mapped if "/libllama.so" in file} == {str(library.path.resolve())}
        return result

    return run_code


def test_completion_and_chat(python, ours, upstream, real_model):
    code = """
        llm = Llama(model, n_ctx=256)
        completion = llm("The three primary colors are", max_tokens=12, temperature=0)
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        chat = llm.create_chat_completion(messages, max_tokens=8, temperature=0)
        result = [completion["choices"][0]["text"], chat["choices"][0]["message"]["content"], llm.metadata]
    """
    found = python(ours, real_model("smollm2-f16.gguf"), code)
    assert "Paris" in found[1]
    assert found == python(upstream, real_model("smollm2-f16.gguf"), code)


def test_embeddings(python, ours, upstream, real_model):
    code = 'result = Llama(model, embedding=True).embed(["A cat sleeps.", "Rates rose again."], normalize=True)'
    found, expected = (python(library, real_model("minilm-f16.gguf"), code) for library in (ours, upstream))
    assert np.shape(found) == (2, 384)
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_saved_state_continues_in_another_instance(python, ours, real_model):
    code = """
        first, second = Llama(model, n_ctx=256), Llama(model, n_ctx=256)
        first.eval(first.tokenize(b"My dog is called Biscuit. Every morning I take"))
        second.load_state(first.save_state())
        result = []
        for llm in first, second:
            tokens = llm.generate(llm.tokenize(b" my dog, whose name is"), reset=False, temp=0)
            result.append(llm.detokenize([next(tokens) for _ in range(8)]).decode())
    """
    first, second = python(ours, real_model("smollm2-q8_0.gguf"), code)
    assert "Biscuit" in second
    assert first == second
