"""Where things are. scripts/benchmark has put them there."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
CACHE = Path(os.environ["LLAMA_RS_CACHE"])
MODELS_FOLDER = CACHE / "bench-models"
UPSTREAM_SOURCE = CACHE / "upstream/src/vendor/llama.cpp"
UPSTREAM_BIN = CACHE / "upstream/build/bin"
UPSTREAM_AMX_KERNELS = CACHE / "upstream/build-amx/bin/libggml-cpu.so"


def vocabulary_file(name: str) -> Path:
    return UPSTREAM_SOURCE / f"models/ggml-vocab-{name}.gguf"
