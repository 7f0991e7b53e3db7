"""GGUF models with random weights, for tests and benchmarks. Needs upstream's `gguf` package on the path."""

import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Keys = Mapping[str, bool | int | float | str]


@dataclass(frozen=True)
class Shape:
    """The sizes of a decoder. The defaults are the smallest that every quantized type accepts."""

    architecture: str = "llama"
    layers: int = 2
    width: int = 256
    feed_forward: int = 512
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 64
    vocab_size: int = 384
    context: int = 4096
    experts: int = 0
    experts_used: int = 0
    tied_output: bool = False

    def keys(self) -> Keys:
        """The metadata that describes this shape."""
        sizes: dict[str, int | float] = {
            "block_count": self.layers,
            "context_length": self.context,
            "embedding_length": self.width,
            "feed_forward_length": self.feed_forward,
            "vocab_size": self.vocab_size,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": 1e-6,
            "rope.freq_base": 10000.0,
        }
        if self.experts:
            sizes["expert_count"] = self.experts
            sizes["expert_used_count"] = self.experts_used
            sizes["expert_feed_forward_length"] = self.feed_forward
        return {f"{self.architecture}.{key}": value for key, value in sizes.items()}

    def tensors(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Each tensor's name and its shape as numpy has it, with the length of a row last."""
        yield "token_embd.weight", (self.vocab_size, self.width)
        yield "output_norm.weight", (self.width,)
        if not self.tied_output:
            yield "output.weight", (self.vocab_size, self.width)
        for layer in range(self.layers):
            for name, dims in self._layer_tensors():
                yield f"blk.{layer}.{name}", dims

    def _layer_tensors(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        yield "attn_norm.weight", (self.width,)
        for part, heads in (("q", self.heads), ("k", self.kv_heads), ("v", self.kv_heads)):
            yield f"attn_{part}.weight", (heads * self.head_size, self.width)
            if self.architecture == "qwen2":
                yield f"attn_{part}.bias", (heads * self.head_size,)
            if self.architecture.startswith("qwen3") and part != "v":
                yield f"attn_{part}_norm.weight", (self.head_size,)
        yield "attn_output.weight", (self.width, self.heads * self.head_size)

        yield "ffn_norm.weight", (self.width,)
        suffix, stack = ("_exps", (self.experts,)) if self.experts else ("", ())
        if self.experts:
            yield "ffn_gate_inp.weight", (self.experts, self.width)
        yield f"ffn_gate{suffix}.weight", (*stack, self.feed_forward, self.width)
        yield f"ffn_up{suffix}.weight", (*stack, self.feed_forward, self.width)
        yield f"ffn_down{suffix}.weight", (*stack, self.width, self.feed_forward)


def random_tensors(shape: Shape, seed: int = 0, max_rows: int | None = None) -> dict[str, Array]:
    """Weights that keep activations near 1, so that every tensor bears on the logits. Matrices are F16."""
    generator = np.random.default_rng(seed)
    tensors: dict[str, Array] = {}
    for name, dims in shape.tensors():
        rows = [min(count, max_rows or count) for count in dims[:-1]]
        noise = generator.standard_normal((*rows, dims[-1]), np.float32)
        if name.endswith("norm.weight"):
            tensors[name] = 1 + noise / 4
        elif name.endswith(".bias"):
            tensors[name] = noise / 2
        elif name == "token_embd.weight" and not shape.tied_output:
            tensors[name] = noise.astype(np.float16)
        else:
            is_router = name.endswith("ffn_gate_inp.weight")
            tensors[name] = (noise * dims[-1] ** -0.5).astype(np.float32 if is_router else np.float16)
    return tensors


def write_gguf(path: Path, architecture: str, keys: Keys, tensors: Mapping[str, Array]) -> Path:
    """Writes any GGUF of unquantized tensors: a model, an adapter or a control vector."""
    writer = gguf.GGUFWriter(path, architecture)
    setters = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
    for key, value in keys.items():
        setters[type(value)](key, value)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    _finish(writer)
    return path


def write_model(path: Path, shape: Shape, tensors: Mapping[str, Array], keys: Keys | None = None) -> Path:
    """Writes a model that has no tokenizer."""
    all_keys = {**shape.keys(), "tokenizer.ggml.model": "none", **(keys or {})}
    return write_gguf(path, shape.architecture, all_keys, tensors)


def rewrite(source: Path, target: Path, change: Callable[[str, Array], Array]) -> Path:
    """Copies a model, passing each tensor's name and data through `change`."""
    reader = gguf.GGUFReader(source)
    writer = _writer_like(reader, target)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, change(tensor.name, tensor.data), raw_dtype=tensor.tensor_type)
    _finish(writer)
    return target


def quantized_sample(shape: Shape, file_type: str, quantizer: Path) -> gguf.GGUFReader:
    """A model with only a few rows of each matrix, quantized by stock llama-quantize.

    That picks types by name and row length, so it picks those of the full-size model.
    """
    with tempfile.TemporaryDirectory() as folder:
        wide, narrow = Path(folder, "wide.gguf"), Path(folder, "narrow.gguf")
        write_model(wide, shape, random_tensors(shape, max_rows=16))
        subprocess.run([quantizer, wide, narrow, file_type], check=True, capture_output=True)
        return gguf.GGUFReader(narrow)


def write_enlarged(path: Path, shape: Shape, sample: gguf.GGUFReader, vocabulary: gguf.GGUFReader) -> None:
    """Writes a full-size model whose matrices hold blocks drawn at random from their samples.

    This takes seconds where quantizing every weight takes minutes, and still no two rows are alike.
    """
    generator = np.random.default_rng(0)
    writer = _writer_like(sample, path, skip="tokenizer.")
    _copy_keys(vocabulary, writer, lambda key: key.startswith("tokenizer."))
    dims = dict(shape.tensors())
    for tensor in sample.tensors:
        _, block_bytes = gguf.GGML_QUANT_SIZES[tensor.tensor_type]
        stored = (*dims[tensor.name][:-1], tensor.data.shape[-1])
        blocks = np.array(tensor.data).reshape(-1).view(f"V{block_bytes}")
        count = int(np.prod(stored)) * tensor.data.itemsize // block_bytes
        drawn = blocks[generator.integers(len(blocks), size=count, dtype=np.int32)]
        writer.add_tensor(tensor.name, drawn.view(tensor.data.dtype).reshape(stored), raw_dtype=tensor.tensor_type)
    _finish(writer)


def _writer_like(reader: gguf.GGUFReader, path: Path, skip: str | None = None) -> gguf.GGUFWriter:
    """A writer that has the reader's keys, but for those that start with `skip`."""
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    skipped = ("GGUF.", "general.architecture", *([skip] if skip else []))
    _copy_keys(reader, writer, lambda key: not key.startswith(skipped))
    return writer


def _copy_keys(reader: gguf.GGUFReader, writer: gguf.GGUFWriter, wanted: Callable[[str], bool]) -> None:
    for key, field in reader.fields.items():
        if wanted(key) and (value := field.contents()) != []:
            writer.add_key_value(key, value, *field.types)


def _finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
