"""The codebook, ternary and small float types are decoded, multiplied and encoded as well as upstream does it."""

from functools import partial

import gguf
import numpy as np
import pytest
from random_models import Shape, random_tensors, write_gguf, write_model
from random_models.block_formats import convert, is_matrix
from random_models.published import PUBLISHED
from support.cases import TYPES
from support.exactness import Reference, Type, random_tokens

LOADS = [None, {"use_extra_bufts": 0}]

# Odd numbers of rows, and of blocks in a row of the FFN's output.
DENSE = Shape(layers=1, vocab_size=389, feed_forward=768)
EXPERTS = Shape("qwen3moe", layers=1, vocab_size=133, feed_forward=256, experts=4, experts_used=2, tied_output=True)

each_type = pytest.mark.parametrize("kind", TYPES, ids=lambda kind: kind.name)


def with_outliers(tensors):
    """In trained models a few activations dwarf the rest, which costs precision where many share a scale."""
    for name, values in tensors.items():
        if name.endswith(("ffn_norm.weight", "output_norm.weight")):
            values[5::128] *= 12
    return tensors


def write(folder, shape, type_of, encoder, change=lambda tensors: tensors):
    wide = write_model(folder / "wide.gguf", shape, change(random_tensors(shape)))
    return convert(wide, folder / "narrow.gguf", type_of, encoder)


@each_type
@pytest.mark.parametrize("shape", [DENSE, EXPERTS], ids=["dense", "experts"])
def test_logits(ours, reference, codec, tmp_path, shape, kind):
    expected = reference(write(tmp_path, shape, lambda _: kind, codec.encode, with_outliers))
    for load in LOADS:
        expected.check(ours, load=load)


@pytest.mark.parametrize(
    ("kind", "width", "feed_forward"),
    [
        (Type.MXFP4, 2880, 96),
        (Type.NVFP4, 192, 64),
        (Type.Q2_0, 64, 320),
        (Type.Q1_0, 384, 128),
        (Type.F8_E4M3, 100, 70),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_rows_that_are_no_multiple_of_256(ours, reference, codec, tmp_path, kind, width, feed_forward):
    shape = DENSE.but(width=width, feed_forward=feed_forward, heads=2, kv_heads=1)
    expected = reference(write(tmp_path, shape, lambda _: kind, codec.encode))
    for load in LOADS:
        expected.check(ours, load=load)


@pytest.mark.parametrize("name", ["deepseek-r1-few-heads", "deepseek-r1-joined"])
def test_shards_that_mix_every_type(ours, upstream, quantize, codec, tmp_path, name):
    """As R1's dynamic quants do. The matrices of single heads have short rows, which only some types fit."""
    shape = PUBLISHED[name].but({"expert_feed_forward_length": 256, "expert_group_count": 1}, experts=3, experts_used=2)
    shape = shape.but({"expert_group_used_count": 1, "attention.q_lora_rank": 256})
    columns = {name: dims[-1] for name, dims in shape.tensors()}
    waiting = [*TYPES, Type.Q2_K, Type.Q5_K, Type.IQ4_NL]

    def next_that_fits(name):
        kind = next(kind for kind in waiting if columns[name] % gguf.GGML_QUANT_SIZES[kind][0] == 0)
        waiting.remove(kind)
        waiting.append(kind)
        return kind

    whole = write(tmp_path, shape, next_that_fits, codec.encode)
    assert {tensor.tensor_type for tensor in gguf.GGUFReader(whole).tensors} >= set(TYPES)
    upstream.tool("llama-gguf-split", "--split-max-tensors", 9, whole, tmp_path / "shard")
    first, *others = sorted(tmp_path.glob("shard-*"))
    assert len(others) > 1
    expected = Reference(upstream, first, quantize(whole, "F32"), random_tokens())
    for load in LOADS:
        expected.check(ours, load=load)


def random_blocks(codec, kind, values, _importance):
    """Any bytes that decode to finite values, so that every point of a codebook occurs."""
    generator = np.random.default_rng(values.size)
    length, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = generator.integers(256, size=(2 * values.size // length, size), dtype=np.uint8)
    is_finite = np.isfinite(codec.decode(kind, blocks)).all(axis=1)
    if kind == Type.NVFP4:
        is_finite &= (blocks[:, :4] != 0xFF).all(axis=1)
    return blocks[is_finite][: values.size // length].reshape(*values.shape[:-1], -1)


@each_type
def test_decoding(ours, codec, tmp_path, kind):
    narrow = write(tmp_path, DENSE, lambda _: kind, partial(random_blocks, codec))
    ours.tool("llama-quantize", "--allow-requantize", narrow, tmp_path / "widened.gguf", "F32", 1)
    widened = {tensor.name: tensor.data for tensor in gguf.GGUFReader(tmp_path / "widened.gguf").tensors}
    matrices = [tensor for tensor in gguf.GGUFReader(narrow).tensors if tensor.tensor_type == kind]
    assert matrices
    for tensor in matrices:
        # MXFP4's least scale, 2^-128, counts as zero.
        np.testing.assert_allclose(widened[tensor.name], codec.decode(kind, tensor.data), rtol=0, atol=1e-37)


@each_type
def test_encoding_has_no_more_error_than_upstreams(ours, codec, tmp_path, kind):
    shape, generator = DENSE.but(feed_forward=256), np.random.default_rng(0)
    wide = write_model(tmp_path / "wide.gguf", shape, random_tensors(shape))
    matrices = {tensor.name: tensor.data for tensor in gguf.GGUFReader(wide).tensors if is_matrix(tensor)}
    importance = generator.lognormal(size=shape.width).astype(np.float32)
    entries = {"in_sum2": importance[None], "counts": np.ones((1, 1), np.float32)}
    keys = {"general.type": "imatrix", "imatrix.datasets": ["none"], "imatrix.chunk_count": 1, "imatrix.chunk_size": 1}
    tensors = {f"{name}.{part}": values for name in matrices for part, values in entries.items()}
    imatrix = write_gguf(tmp_path / "imatrix.gguf", "imatrix", keys, tensors)
    options = ["--imatrix", imatrix, "--tensor-type", f"blk={kind.name.lower()}"]
    ours.tool("llama-quantize", *options, wide, tmp_path / "narrow.gguf", "Q8_0", 1)

    found = [tensor for tensor in gguf.GGUFReader(tmp_path / "narrow.gguf").tensors if tensor.tensor_type == kind]
    assert len(found) == 7
    for tensor in found:
        values = matrices[tensor.name]
        both = (tensor.data, codec.encode(kind, values, importance))
        error, upstreams = ((importance * (codec.decode(kind, blocks) - values) ** 2).sum() for blocks in both)
        assert error <= upstreams, tensor.name
