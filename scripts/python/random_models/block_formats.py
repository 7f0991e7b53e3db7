"""Upstream's own encoders and decoders, which reach types that its llama-quantize has no file type for."""

import ctypes
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from .files import finish, writer_like
from .weights import Array

# Gives the bytes of each row, from a type, the rows' values and the importance of each column.
Encoder = Callable[[Type, Array, Array], Array]


class Codec:
    """The libggml-base in a folder."""

    def __init__(self, folder: Path) -> None:
        self._ggml = ctypes.CDLL(str(folder / "libggml-base.so"))

    def encode(self, kind: Type, values: Array, importance: Array) -> Array:
        values = np.ascontiguousarray(values, np.float32)
        blocks = np.zeros(gguf.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
        sizes = map(ctypes.c_int64, (0, values.size // values.shape[-1], values.shape[-1]))
        self._ggml.ggml_quantize_chunk(kind.value, _address(values), _address(blocks), *sizes, _address(importance))
        return blocks

    def decode(self, kind: Type, blocks: Array) -> Array:
        blocks = np.ascontiguousarray(blocks).view(np.uint8)
        values = np.zeros(gguf.quant_shape_from_byte_shape(blocks.shape, kind), np.float32)
        decode_row = self._ggml[f"dequantize_row_{kind.name.lower()}"]
        decode_row(_address(blocks), _address(values), ctypes.c_int64(values.size))
        return values


def _address(array: Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


def is_matrix(tensor: gguf.ReaderTensor) -> bool:
    return bool(tensor.tensor_type == Type.F16)


def convert(source: Path, target: Path, type_of: Callable[[str], Type], encode: Encoder) -> Path:
    """Copies a model of `random_tensors`, with each matrix in the type that `type_of` gives for its name."""
    reader = gguf.GGUFReader(source)
    writer = writer_like(reader, target)
    for tensor in reader.tensors:
        if is_matrix(tensor):
            kind, importance = type_of(tensor.name), np.ones(tensor.data.shape[-1], np.float32)
            writer.add_tensor(tensor.name, encode(kind, tensor.data, importance), raw_dtype=kind)
        else:
            writer.add_tensor(tensor.name, tensor.data)
    finish(writer)
    return target
