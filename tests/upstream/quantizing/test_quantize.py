"""Stock llama-quantize and llama-imatrix on our library."""

import re

import gguf
import numpy as np
import pytest
from random_models import Shape, random_tensors, write_gguf, write_model
from random_models.published import PUBLISHED
from random_models.quantized import write_importance
from support import ROOT, UPSTREAM_BIN, run
from support.exactness import error, random_tokens, read_logits
from support.quick_reader import QuickReader

FILE_TYPES = re.findall(r"^ *(\w+) = \d+ =>", (ROOT / "src/quantize/file_type.rs").read_text(), re.M)
TINY = Shape(layers=3, feed_forward=288, vocab_size=128)
MIXES = {
    "grouped": Shape(layers=17, heads=8, tied_output=True),
    "ungrouped, odd rows": Shape(layers=9, kv_heads=4, width=320, feed_forward=264),
    "70b": Shape(layers=80),
    "eight experts": Shape(layers=9, experts=8, experts_used=2),
    "deepseek": PUBLISHED["deepseek-v2-lite"].but(layers=9),
    "hybrid": PUBLISHED["qwen3.5-2b"].but({"attention.recurrent_layers": None}, layers=12),
}


def planned(library, *arguments):
    """Each tensor's name and new type in a dry run."""
    log = run(UPSTREAM_BIN / "llama-quantize", "--dry-run", *arguments, env=library.env).stderr
    assert ("libllama-rs" in log) == library.preloaded
    lines = re.findall(r"^\[ *\d+/ *\d+\] (\S+) .*type = *(\w+), size = [^(\n]*(?:\((\w+)\))?", log, re.M)
    assert lines
    return [(name, new or old) for name, old, new in lines]


def header(path):
    reader = gguf.GGUFReader(path)
    keys = {key: (field.types, field.contents()) for key, field in reader.fields.items()}
    return keys, [(tensor.name, tensor.tensor_type, tensor.shape.tolist()) for tensor in reader.tensors]


@pytest.fixture
def tiny(tmp_path):
    tensors = random_tensors(TINY)
    model = write_model(tmp_path / "in.gguf", TINY, tensors, {"general.file_type": 1})
    return model, write_importance(tmp_path / "matrix.gguf", tensors)


def test_every_type_of_the_tool_is_known(upstream):
    listed = re.findall(r"^ *\d+  or  (\w+) *: (?!alias)", upstream.tool("llama-quantize", check=False).stdout, re.M)
    assert sorted(listed) == sorted(FILE_TYPES)


@pytest.mark.parametrize("name", MIXES)
def test_each_tensor_gets_upstreams_type(ours, upstream, tmp_path, name):
    tensors = random_tensors(MIXES[name], max_rows=2)
    path, matrix = write_model(tmp_path / "in.gguf", MIXES[name], tensors), tmp_path / "matrix.gguf"
    guided = ["--imatrix", write_importance(matrix, tensors)]
    # Upstream has no fallback for Q1_0.
    cases = [[path, kind] for kind in FILE_TYPES if kind != "Q1_0" or name == "grouped"]
    for arguments in cases + [[*guided, path, kind] for kind in ("Q4_0", "Q5_0", "IQ3_XXS", "IQ4_XS")]:
        assert planned(ours, *arguments) == planned(upstream, *arguments), arguments


@pytest.mark.slow
def test_every_architecture_gets_upstreams_types(ours, upstream, tmp_path):
    upstream.tool("test-llama-archs", "-s", 1, "-o", tmp_path)
    paths = sorted(tmp_path.glob("*.gguf"))
    assert len(paths) > 100
    cases = [(path, kind) for path in paths for kind in ("Q4_K_M", "Q3_K_M", "IQ2_M", "MXFP4_MOE")]
    assert [case for case in cases if planned(ours, *case) != planned(upstream, *case)] == []


@pytest.mark.parametrize(
    "options",
    [
        "COPY",
        "--pure Q4_K_M",
        "--leave-output-tensor --token-embedding-type q5_1 Q4_0",
        "--output-tensor-type bf16 F16",
        r"--tensor-type blk\.[01]\.ffn_(up|gate)=q6_k --tensor-type attn_v=q4_1 --tensor-type ffn=q8_0 Q4_K_M",
        "--imatrix matrix.gguf --prune-layers 1 Q4_0",
        "--override-kv llama.block_count=int:1 --prune-layers 0,2 Q8_0",
        "--override-kv a=str:%s --override-kv b=bool:true --override-kv llama.rope.freq_base=float:5e5 Q8_0",
    ],
)
def test_options_give_upstreams_keys_and_tensors(ours, upstream, tiny, tmp_path, options):
    *options, file_type = options.split()
    for library, name in ((ours, "ours.gguf"), (upstream, "upstream.gguf")):
        library.tool("llama-quantize", *options, tiny[0], name, file_type, 1, cwd=tmp_path)
    assert header(tmp_path / "ours.gguf") == header(tmp_path / "upstream.gguf")
    logits = [read_logits(upstream, tmp_path / name, random_tokens(8)) for name in ("ours.gguf", "upstream.gguf")]
    assert error(*logits) < 0.2


def test_upstream_runs_every_file_type(ours, upstream, tmp_path):
    shape = Shape(layers=1, feed_forward=256, vocab_size=128, experts=2, experts_used=2)
    tensors, tokens, output = random_tensors(shape), random_tokens(8), tmp_path / "out.gguf"
    path, matrix = write_model(tmp_path / "in.gguf", shape, tensors), write_importance(tmp_path / "m.gguf", tensors)
    truth = read_logits(upstream, path, tokens)
    for file_type in FILE_TYPES:
        run(UPSTREAM_BIN / "llama-quantize", "--imatrix", matrix, path, output, file_type, env=ours.env)
        # Unrelated logits would have an error of 2.
        assert error(read_logits(upstream, output, tokens), truth) < 1, file_type


def test_shards_are_kept_or_merged(ours, upstream, tiny, tmp_path):
    upstream.tool("llama-gguf-split", "--split-max-tensors", 16, "--no-tensor-first-split", tiny[0], tmp_path / "in")
    [first, *others] = sorted(tmp_path.glob("in-*"))
    for library, name in ((ours, "ours"), (upstream, "upstream")):
        library.tool("llama-quantize", "--keep-split", first, tmp_path / f"{name}.gguf", "Q4_K_M", 1)
        library.tool("llama-quantize", first, tmp_path / f"{name}-whole.gguf", "Q4_K_M", 1)
    written, expected = (sorted(tmp_path.glob(f"{name}-*")) for name in ("ours", "upstream"))
    assert len(written) == len(others) + 2
    assert list(map(header, written)) == list(map(header, expected))
    in_shards, whole = (read_logits(upstream, path, random_tokens(8)) for path in (written[0], written[-1]))
    assert (in_shards == whole).all()


def test_pruning_shortens_the_keys_that_have_a_value_for_each_layer(ours, upstream, tmp_path):
    keys = {"llama.attention.head_count_kv": [2, 4, 2]}
    path, output = write_model(tmp_path / "in.gguf", TINY, random_tensors(TINY), keys), tmp_path / "out.gguf"
    ours.tool("llama-quantize", "--prune-layers", 1, path, output, "F16")
    assert header(output)[0]["llama.attention.head_count_kv"][1] == [2, 2]
    assert np.isfinite(read_logits(upstream, output, random_tokens(8))).all()


@pytest.mark.parametrize("file_type", ["Q8_0", "Q4_K_M"])
def test_smollm2_is_as_small_and_as_exact_as_upstreams(ours, upstream, real_model, tmp_path, file_type):
    wide, theirs = real_model("smollm2-f16.gguf"), real_model(f"smollm2-{file_type.lower()}.gguf")
    ours.tool("llama-quantize", wide, tmp_path / "out.gguf", file_type)
    assert (tmp_path / "out.gguf").stat().st_size == theirs.stat().st_size
    tokens = upstream.script(("model", wide), ("tokenize", (ROOT / "LICENSE").read_text(), 0, 0))[1][:96]
    truth, own, other = (read_logits(upstream, path, tokens) for path in (wide, tmp_path / "out.gguf", theirs))
    assert error(own, truth) <= 1.1 * error(other, truth)


@pytest.fixture(scope="module")
def smollm2_importance(upstream, real_model, tmp_path_factory):
    return measure_importance(upstream, real_model("smollm2-q8_0.gguf"), tmp_path_factory.mktemp("matrix") / "m.gguf")


def measure_importance(library, model, path):
    options = ["-f", ROOT / "LICENSE", "-c", 64, "-b", 64, "--chunks", 1, "--process-output", "--no-ppl"]
    library.tool("llama-imatrix", "-m", model, "-o", path, *options)
    return {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(path).tensors}


def assert_same_importance(found, expected):
    assert {name: values.shape for name, values in found.items()} == {n: v.shape for n, v in expected.items()}
    for name, values in expected.items():
        if name.endswith((".in_sum2", ".counts")):
            assert np.abs(found[name] - values).sum() < 0.05 * values.sum(), name


def test_imatrix_on_smollm2(ours, real_model, smollm2_importance, tmp_path):
    found = measure_importance(ours, real_model("smollm2-q8_0.gguf"), tmp_path / "m.gguf")
    assert_same_importance(found, smollm2_importance)


@pytest.mark.parametrize("architecture", ["qwen3moe", "deepseek2", "qwen35"])
def test_imatrix_with_moe_mla_and_recurrence(ours, upstream, tmp_path, architecture):
    upstream.tool("test-llama-archs", "-s", 1, "-a", f"^{architecture}$", "-o", tmp_path)
    model = max(tmp_path.iterdir())
    found, expected = (measure_importance(library, model, tmp_path / "m.gguf") for library in (ours, upstream))
    assert_same_importance(found, expected)


@pytest.mark.parametrize("guided", [False, True])
def test_encoders_beat_upstreams_on_real_weights(ours, upstream, real_model, smollm2_importance, tmp_path, guided):
    """SmolLM2's rows are joined, so that they are whole blocks of every type. `-s` shows the ratios of the errors."""
    kinds = ["Q2_K", "Q3_K", "Q4_0", "Q4_1", "Q4_K", "IQ4_NL", "IQ4_XS", "Q5_0", "Q5_1", "Q5_K", "Q6_K", "Q8_0"]
    tensors, entries = {}, {}
    for tensor in QuickReader(real_model("smollm2-f16.gguf")).tensors:
        if re.match(r"blk\.(2|14|27)\.(?!.*norm)", tensor.name):
            tensors[tensor.name] = np.array(tensor.data[:24]).reshape(6, -1)
            entries[f"{tensor.name}.in_sum2"] = np.tile(smollm2_importance[f"{tensor.name}.in_sum2"].ravel(), 4)
            entries[f"{tensor.name}.counts"] = np.ones(1, np.float32)
    path = write_model(tmp_path / "in.gguf", Shape(layers=30), tensors)
    keys = {"imatrix.datasets": ["none"], "imatrix.chunk_count": 1, "imatrix.chunk_size": 1}
    options = ["--imatrix", write_gguf(tmp_path / "m.gguf", "", keys, entries)] if guided else []

    def errors(library, kind):
        run(UPSTREAM_BIN / "llama-quantize", "--pure", *options, path, tmp_path / "out.gguf", kind, 1, env=library.env)
        for tensor in gguf.GGUFReader(tmp_path / "out.gguf").tensors:
            assert tensor.tensor_type.name == kind
            squares = (gguf.quants.dequantize(tensor.data, tensor.tensor_type) - tensors[tensor.name]) ** 2
            yield (squares * (entries[f"{tensor.name}.in_sum2"] if guided else 1)).sum()

    ratios = {kind: np.mean(np.divide(list(errors(ours, kind)), list(errors(upstream, kind)))) for kind in kinds}
    print({kind: round(float(ratio), 2) for kind, ratio in ratios.items()})
    assert max(ratios.values()) < 0.98
