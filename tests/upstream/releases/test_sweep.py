"""Releases that nothing was written for in particular: every header, and the tools of those that come with them."""

import json
import re
import struct

import gguf
import numpy as np
import pytest
from known import COMPLAINT, QUESTION, RELEASES
from random_models import Shape, random_tensors, write_model
from support.bridging import linked, logits_of
from support.server import serve

pytestmark = pytest.mark.slow
BUILDS = [5649, 6191, 6441, 6999, 7423, 7700, 8224, 8646, 9222]
VERSIONS = [f"0.3.{patch}" for patch in (8, 9, 10, 16, 17, 23, 26, 29, 32, 36)]


@pytest.mark.parametrize("version", VERSIONS)
def test_header(bridge, ours, model, version):
    headers = RELEASES / f"python-{version}/include"
    built = bridge(headers, "-DLLAMA_SONAME=libllama.so")
    assert logits_of(linked(built, headers), model) == logits_of(ours, model)
    assert "warning" not in built.log


@pytest.fixture(scope="module", params=BUILDS)
def release(request):
    return RELEASES / f"conda-{request.param}"


@pytest.fixture(scope="module")
def built(bridge, release):
    return bridge(release / "include")


@pytest.fixture
def tool(built, release):
    def run_tool(name, *arguments):
        done = built.preloaded().tool(release / "bin" / name, *arguments)
        assert not COMPLAINT.search(done.stderr)
        return done

    return run_tool


def test_logits(built, release, ours, model):
    assert logits_of(linked(built, release / "include"), model) == logits_of(ours, model)


def test_swap_takes_the_library_for_this_release_and_no_other(built, release):
    def fits(build):
        stock = RELEASES / f"conda-{build}/lib/libllama.so"
        return built.swap("check", built.library, "--stock", stock, check=False).returncode == 0

    assert [f"conda-{build}" for build in BUILDS if fits(build)] == [release.name]


def test_server(built, release, model, tmp_path):
    options = ["-m", model, "-t", 1, "-c", 1024, "--parallel", 2, "--slot-save-path", f"{tmp_path}/"]
    with serve(built.preloaded(), tmp_path, *options, program=release / "bin/llama-server") as server:
        assert "Paris" in server.chat(QUESTION, max_tokens=10).choices[0].message.content
        request = {"prompt": "A person:", "n_predict": 24, "temperature": 0, "id_slot": 0}
        schema = {"type": "object", "properties": {"adult": {"type": "boolean"}}, "required": ["adult"]}
        assert "adult" in json.loads(server.post("/completion", **request, json_schema=schema)["content"])
        saved = server.post("/slots/0?action=save", filename="slot")["n_saved"]
        assert server.post("/slots/1?action=restore", filename="slot")["n_restored"] == saved > 0
    assert not COMPLAINT.search((tmp_path / "server.log").read_text())


def test_embeddings_of_several_texts(tool, real_model):
    texts = "A cat sleeps.\nA kitten naps.\nTaxes are due."
    options = ["-m", real_model("minilm-f16.gguf"), "-t", 1, "-p", texts, "--embd-output-format", "array"]
    cat, kitten, taxes = np.array(json.loads(tool("llama-embedding", *options).stdout))
    assert cat @ kitten > cat @ taxes + 0.3


def test_save_and_load_state(tool, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = tool("llama-save-load-state", "-m", model, "-t", 1, "-n", 4, "-c", 512, "-np", 2)
    assert re.search(r"success|All tests passed", done.stdout + done.stderr)


def test_quantize(tool, release, ours, tmp_path):
    """With every list that used to be a C++ container, the file is the one that the tool of 1.0 gets from us."""
    tensors = random_tensors(Shape(layers=3))
    source = write_model(tmp_path / "source.gguf", Shape(layers=3), tensors)
    with (tmp_path / "importance.dat").open("wb") as file:
        matrices = {name: values.shape[-1] for name, values in tensors.items() if values.ndim == 2}
        file.write(struct.pack("<i", len(matrices)))
        for name, width in matrices.items():
            file.write(struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 1, width))
            file.write(np.linspace(0.1, 9, width, dtype="f").tobytes())
    options = ["--imatrix", tmp_path / "importance.dat", "--tensor-type", "ffn_up=q8_0"]
    options += ["--override-kv", "general.name=str:renamed"]
    if "prune_layers" in (release / "include/llama.h").read_text():
        options += ["--prune-layers", 2]
    tool("llama-quantize", *options, source, tmp_path / "old.gguf", "Q4_K_M", 1)
    ours.tool("llama-quantize", *options, source, tmp_path / "new.gguf", "Q4_K_M", 1)
    old, new = (gguf.GGUFReader(tmp_path / f"{name}.gguf") for name in ("old", "new"))
    assert old.fields["general.name"].contents() == "renamed"
    assert [(t.name, t.data.tobytes()) for t in old.tensors] == [(t.name, t.data.tobytes()) for t in new.tensors]
