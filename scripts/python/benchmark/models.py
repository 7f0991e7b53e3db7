"""The five benchmark models. Speed depends on shapes and types only, so their weights are random."""

from dataclasses import dataclass, replace
from pathlib import Path

from random_models import Shape, write_large_model

from .places import MODELS_FOLDER, UPSTREAM_BIN, VOCABULARY


@dataclass(frozen=True)
class Model:
    title: str
    file_name: str
    file_type: str
    shape: Shape

    def path(self) -> Path:
        """The model's file, which is written on first use."""
        path = MODELS_FOLDER / self.file_name
        if not path.exists():
            write_large_model(path, self.shape, self.file_type, VOCABULARY, UPSTREAM_BIN / "llama-quantize")
        return path


def _qwen(architecture: str, layers: int, width: int, feed_forward: int, heads: int, kv_heads: int) -> Shape:
    return Shape(architecture, layers, width, feed_forward, heads, kv_heads, 128, vocab_size=151936, context=40960)


_SMALL = replace(_qwen("qwen3", 28, 1024, 3072, 16, 8), tied_output=True)
_EXPERTS = replace(_qwen("qwen3moe", 4, 2048, 768, 32, 4), experts=128, experts_used=8)

SMALL = Model("Qwen3-0.6B Q4_0", "qwen3-0.6b-q4_0.gguf", "Q4_0", _SMALL)
MODELS = [
    SMALL,
    Model("Qwen3-0.6B Q8_0", "qwen3-0.6b-q8_0.gguf", "Q8_0", _SMALL),
    Model("R1-Qwen-1.5B Q4_K_M", "r1-1.5b-q4_k_m.gguf", "Q4_K_M", _qwen("qwen2", 28, 1536, 8960, 12, 2)),
    Model("R1-Qwen-7B, 4 layers, IQ4_XS", "r1-7b-4l-iq4_xs.gguf", "IQ4_XS", _qwen("qwen2", 4, 3584, 18944, 28, 4)),
    Model("Qwen3-30B-A3B, 4 layers, Q4_0", "qwen3-30b-a3b-4l-q4_0.gguf", "Q4_0", _EXPERTS),
]
