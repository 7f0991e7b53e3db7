"""Logits are as exact as upstream's, for every weight type, family, rope scaling, cache type and adapter."""

import shutil
from dataclasses import replace

import gguf
import numpy as np
import pytest
from random_models import Shape, rewrite
from support.cases import CACHE_TYPES, FAMILIES, LLAMA, WEIGHT_TYPES, write_lora
from support.exactness import Reference, Type, random_tokens

LOADS = [None, {"load_mode": 0}, {"use_extra_bufts": 0}, {"load_mode": 0, "use_extra_bufts": 0}]

# "The old lighthouse keeper climbed the stairs each night, and each night he counted 112 steps." to SmolLM2.
STORY = [
    504,
    1573,
    33059,
    40061,
    30324,
    260,
    24224,
    971,
    3163,
    28,
    284,
    971,
    3163,
    384,
    17288,
    216,
    33,
    33,
    34,
    3301,
    30,
]


@pytest.mark.parametrize("family", ["llama", "qwen3moe"])
@pytest.mark.parametrize("weight_type", WEIGHT_TYPES)
def test_weight_type(ours, model, reference, family, weight_type):
    path = model(FAMILIES[family], weight_type, "--pure")
    matrices = [tensor for tensor in gguf.GGUFReader(path).tensors if tensor.n_elements > 10000]
    assert {tensor.tensor_type for tensor in matrices} == {Type[weight_type]}
    expected = reference(path)
    for load in LOADS if family == "llama" else LOADS[::2]:
        expected.check(ours, load=load)


@pytest.mark.parametrize("file_type", ["F16", "Q4_K_M"])
@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
@pytest.mark.parametrize("family", FAMILIES)
def test_family(ours, model, reference, family, tied, file_type):
    expected = reference(model(replace(FAMILIES[family], tied_output=tied), file_type))
    for load in LOADS[:3]:
        expected.check(ours, load=load)


@pytest.mark.parametrize(
    ("shape", "file_type"),
    [
        (replace(LLAMA, width=160, feed_forward=224, heads=2, kv_heads=2, head_size=80), "Q4_0"),
        (replace(LLAMA, width=288, feed_forward=96, heads=6, kv_heads=2, head_size=48), "Q8_0"),
        (replace(LLAMA, architecture="qwen2", width=448, heads=7, kv_heads=1), "Q4_K_M"),
        (replace(LLAMA, width=100, feed_forward=70, heads=10, kv_heads=5, head_size=10), "F16"),
        (replace(LLAMA, architecture="qwen3", heads=2, kv_heads=1, head_size=256), "Q5_K_M"),
    ],
    ids=lambda value: f"{value.heads}x{value.head_size}" if isinstance(value, Shape) else value,
)
def test_uneven_shape(ours, model, reference, shape, file_type):
    expected = reference(model(shape, file_type))
    for load in LOADS[::2]:
        expected.check(ours, load=load)


def test_prompt_of_several_ubatches(ours, model, reference):
    reference(model(LLAMA, "F16"), random_tokens(601)).check(ours)


YARN = {"scaling.type": "yarn", "scaling.factor": 4.0, "scaling.original_context_length": 32}
LLAMA3_FACTORS = {"rope_freqs.weight": np.clip(np.linspace(-2, 20, 32, dtype=np.float32), 1, 8)}


@pytest.mark.parametrize(
    ("family", "keys", "extra", "context"),
    [
        pytest.param("llama", {"freq_base": 500000.0}, None, None, id="base"),
        pytest.param("llama", {"scaling.type": "linear", "scaling.factor": 4.0}, None, None, id="linear"),
        pytest.param("qwen2", {"scale_linear": 2.0}, None, None, id="linear-old-key"),
        pytest.param("llama", YARN, None, None, id="yarn-llama"),
        pytest.param("qwen3", YARN, None, None, id="yarn-qwen3"),
        pytest.param("qwen2", YARN | {"scaling.attn_factor": 1.3}, None, None, id="yarn-attention-factor"),
        pytest.param("llama", {}, LLAMA3_FACTORS, None, id="llama3"),
        pytest.param("qwen2", {}, None, {"rope_freq_base": 500.0, "rope_freq_scale": 0.5}, id="context-linear"),
        pytest.param(
            "qwen3", {}, None, {"rope_scaling_type": 2, "rope_freq_scale": 0.25, "yarn_orig_ctx": 64}, id="context-yarn"
        ),
    ],
)
def test_rope_scaling(ours, model, reference, family, keys, extra, context):
    keys = {f"{family}.rope.{key}": value for key, value in keys.items()}
    scaled = reference(model(FAMILIES[family], "F16", keys=keys, extra=extra), context=context)
    scaled.check(ours)
    scaled.assert_tells_apart(reference(model(FAMILIES[family], "F16")))


@pytest.mark.parametrize("family", ["llama", "qwen3"])
@pytest.mark.parametrize(
    ("type_k", "type_v", "flash"),
    [*((name, name, 1) for name in CACHE_TYPES), ("Q8_0", "Q4_0", -1), ("F16", "Q8_0", 1), ("Q4_0", "F16", 0)],
)
def test_cache_type(ours, model, reference, family, type_k, type_v, flash):
    context = {"type_k": Type[type_k].value, "type_v": Type[type_v].value, "flash_attn_type": flash}
    reference(model(FAMILIES[family], "F32"), random_tokens(83), context=context).check(ours)


@pytest.fixture(scope="module")
def trained(upstream, real_model, tmp_path_factory):
    """Makes references for a trained model. Its widened copies are large, so they are shared and then removed."""
    folder = tmp_path_factory.mktemp("widened")

    def make(name, **options):
        if not (folder / name).exists():
            upstream.tool("llama-quantize", "--allow-requantize", real_model(name), folder / name, "F32", 1)
        return Reference(upstream, real_model(name), folder / name, STORY, **options)

    yield make
    shutil.rmtree(folder)


def test_hugging_face_folder(ours, real_model, trained):
    expected = trained("smollm2-f16.gguf")
    expected.check(ours)
    expected.check(ours, real_model("SmolLM2-135M-Instruct"))


def test_trained_quantized_model(ours, trained):
    trained("smollm2-q4_k_m.gguf").check(ours)


@pytest.mark.parametrize("cache_type", [Type.Q8_0, Type.Q4_0], ids=lambda cache_type: cache_type.name)
def test_cache_type_on_keys_with_outliers(ours, trained, cache_type):
    """A trained model's keys have a few large dimensions, which only a rotated cache holds well."""
    context = {"type_k": cache_type.value, "type_v": cache_type.value, "flash_attn_type": 1}
    trained("smollm2-f16.gguf", context=context).check(ours)


@pytest.mark.parametrize(
    ("family", "file_type", "targets"),
    [
        ("llama", "F16", ["attn_", "ffn_"]),
        ("llama", "F16", ["token_embd"]),
        ("qwen2", "Q8_0", ["attn_", "ffn_", "output"]),
        ("qwen3", "F16", ["attn_q", "attn_k"]),
        ("qwen3moe", "F16", ["ffn_gate_inp", "attn_v"]),
    ],
    ids=str,
)
def test_lora(ours, model, reference, tmp_path, family, file_type, targets):
    shape = FAMILIES[family]
    path = model(shape, file_type)
    first = write_lora(tmp_path / "first.gguf", shape, targets, rank=8, alpha=16.0)
    second = write_lora(tmp_path / "second.gguf", shape, targets[:1], rank=3, alpha=0.0)
    adapted = reference(path, setup=[("apply_loras", first, 0.75, second, -0.5)])
    adapted.check(ours)
    adapted.assert_tells_apart(reference(path))


@pytest.mark.parametrize(("family", "first", "last"), [("llama", 1, 3), ("qwen2", 2, 2), ("qwen3moe", 0, 99)])
def test_control_vector(ours, model, reference, family, first, last):
    shape = replace(FAMILIES[family], layers=4)
    path = model(shape, "F16")
    directions = np.random.default_rng(0).standard_normal(3 * shape.width) / 4
    steered = reference(path, setup=[("apply_control_vector", first, last, directions)])
    steered.check(ours)
    steered.assert_tells_apart(reference(path))


@pytest.mark.parametrize("family", ["qwen2", "qwen3moe"])
def test_spoiling_any_tensor_fails_the_check(ours, model, reference, tmp_path, family):
    shape = replace(FAMILIES[family], layers=1)
    expected = reference(model(shape, "Q8_0"), random_tokens(17))
    expected.check(ours)
    for victim, _ in shape.tensors():

        def spoil(name, values, victim=victim):
            return np.roll(values, 1, axis=0) if name == victim else values

        expected.assert_refuses(ours, rewrite(expected.path, tmp_path / f"spoiled-{victim}.gguf", spoil))
