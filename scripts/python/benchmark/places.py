"""Where things are."""
from pathlib import Path
CACHE = Path.home() / ".cache/libllama-rs"
MODELS_FOLDER = CACHE / "bench-models"
UPSTREAM_BIN = CACHE / "upstream/build/bin"
VOCABULARY = CACHE / "upstream/src/vendor/llama.cpp/models/ggml-vocab-qwen2.gguf"
