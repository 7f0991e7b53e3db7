"""llama-cpp-python with only libllama replaced."""

import numpy as np
import pytest
from support.binding import run_python


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return lambda library, model, code: run_python(library, tmp_path_factory.mktemp("site"), model, code)[0]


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
