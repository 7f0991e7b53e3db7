"""The stock llama-server on our library, on loopback, with the openai client."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest
from support import CACHE
from support.server import serve

CAPITALS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Germany": "Berlin"}


@pytest.fixture(scope="module")
def server(ours, real_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    options = ["--parallel", 4, "--metrics", "-c", 4096, "--slot-save-path", folder]
    with serve(ours, folder, "-m", real_model("smollm2-q8_0.gguf"), *options) as running:
        yield running


def ask_capital(server, country):
    return server.chat(f"What is the capital of {country}?").choices[0].message.content


def test_concurrent_chats_answer_as_they_do_alone(server):
    with ThreadPoolExecutor(len(CAPITALS)) as pool:
        answers = list(pool.map(lambda country: ask_capital(server, country), CAPITALS))
    assert all(capital in answer for capital, answer in zip(CAPITALS.values(), answers, strict=True))
    assert answers == [ask_capital(server, country) for country in CAPITALS]


def test_streaming(server):
    chunks = server.chat("What is the capital of France?", stream=True)
    pieces = [chunk.choices[0].delta.content for chunk in chunks if chunk.choices and chunk.choices[0].delta.content]
    assert len(pieces) > 3
    assert "".join(pieces) == ask_capital(server, "France")


def test_json_schema(server):
    properties = {"city": {"type": "string", "maxLength": 20}, "size": {"enum": ["small", "large"]}}
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    wanted = {"type": "json_schema", "json_schema": {"name": "city", "schema": schema}}
    city = json.loads(server.chat("Describe Paris.", 100, response_format=wanted).choices[0].message.content)
    assert city.keys() == properties.keys()
    assert isinstance(city["city"], str)
    assert city["size"] in properties["size"]["enum"]


def test_prompt_reuse(server):
    question = "Here is a list: " + ", ".join(map(str, range(30))) + ". Which number comes next?"
    first, second = server.chat(question), server.chat(question)
    assert second.usage.prompt_tokens_details.cached_tokens == second.usage.prompt_tokens - 1
    assert second.choices[0].message.content == first.choices[0].message.content


def test_slot_save_and_restore(server):
    server.assert_restores_a_slot("Once upon a time, in a village by the sea, there", 12)


def test_a_request_that_is_too_long_is_refused_and_the_next_is_served(server):
    with pytest.raises(openai.BadRequestError, match="context size"):
        server.chat("word " * 2000)
    assert "Rome" in ask_capital(server, "Italy")


def test_metrics(server):
    ask_capital(server, "France")
    assert float(re.search(r"^llamacpp:tokens_predicted_total (\S+)", server.request("/metrics"), re.M)[1]) > 0


def test_embeddings(ours, upstream, real_model, tmp_path):
    def embed(library):
        with serve(library, tmp_path, "-m", real_model("minilm-f16.gguf"), "--embeddings", "--parallel", 4) as server:
            texts = ["A cat sleeps on the sofa.", "A kitten naps on the couch.", "Interest rates rose again."]
            return np.array([row.embedding for row in server.client.embeddings.create(model="any", input=texts).data])

    cat, kitten, rates = found = embed(ours)
    assert cat @ kitten > cat @ rates + 0.3
    np.testing.assert_allclose(found, embed(upstream), atol=2e-3)


def test_with_back_ends_loaded_at_run_time(ours, real_model, tmp_path):
    folder = CACHE / "upstream/build-dl/bin"
    how = {"program": folder / "llama-server", "env": {"LD_LIBRARY_PATH": str(folder)}}
    with serve(ours, tmp_path, "-m", real_model("smollm2-q8_0.gguf"), "--parallel", 4, "-c", 2048, **how) as server:
        ggml = {Path(file) for file in server.mapped_files() if "/libggml" in file}
        assert {file.parent for file in ggml} == {folder.resolve()}
        assert "libggml-cpu.so" in {file.name for file in ggml}
        assert "Paris" in ask_capital(server, "France")
