"""Builds the C programs in tests/programs, and writes the tiny models that they run."""

import string

import gguf
import numpy as np
from random_models import Shape, random_tensors, write_gguf, write_model
from random_models.quantized import write_enlarged

from support import ROOT, STRICT, UPSTREAM_SOURCE, run
from support.vocabularies import BYTE, CONTROL, NORMAL

INCLUDES = [f"-I{ROOT}/include", f"-I{ROOT}/include/llama-rs"]

# Every token is valid UTF-8, which llama-server needs of what it sends.
_TOKENS = {"<unk>": CONTROL, "<s>": CONTROL, "</s>": CONTROL, "<0x0A>": BYTE} | {
    text: NORMAL for text in ["▁", *string.ascii_letters, *string.digits, *string.punctuation, "aa", "▁a"]
}
_LLAMA = Shape(width=64, feed_forward=64, heads=2, kv_heads=1, head_size=32)
_DELTA_NET = {"ssm.conv_kernel": 4, "ssm.state_size": 16, "ssm.group_count": 1, "ssm.time_step_rank": 2}
_DELTA_NET |= {"ssm.inner_size": 32, "full_attention_interval": 2, "rope.dimension_sections": [6, 5, 5, 0]}
SHAPES = {
    "attention": _LLAMA,
    "swa": _LLAMA.but({"attention.sliding_window": 4, "attention.sliding_window_pattern": 2}, architecture="gemma3"),
    "hybrid": _LLAMA.but(_DELTA_NET, architecture="qwen35"),
    "experts": _LLAMA.but(architecture="qwen3moe", experts=4, experts_used=2),
}


def build(ours, folder, name, *options, linked=True, with_ggml=False, sources="tests/programs"):
    """The program finds the libraries under test, and no others, through links beside it."""
    program, libraries = folder / name, {"libllama.so.1": ours.path} if linked else {}
    if with_ggml:
        libraries["libggml-rs.so.1"] = ours.path.with_name("libggml_rs.so")
    for soname, path in libraries.items():
        (folder / soname).symlink_to(path)
    options = [*options, *libraries.values(), f"-Wl,--disable-new-dtags,-rpath,{folder}"]
    (source,) = (ROOT / sources).glob(f"{name}.c*")
    compiler = ["cc", "-std=gnu11"] if source.suffix == ".c" else ["c++", "-std=c++17"]
    run(*compiler, "-g", "-pthread", *STRICT, *INCLUDES, source, "-o", program, *options)
    return program


def tiny_model(folder, kind="attention", vocab_size=0):
    tokens = _TOKENS | {f"a{number}": NORMAL for number in range(vocab_size - len(_TOKENS))}
    shape = SHAPES[kind].but(vocab_size=len(tokens))
    tokenizer = {"model": "llama", "tokens": list(tokens), "token_type": list(tokens.values())}
    keys = {f"tokenizer.ggml.{key}": value for key, value in tokenizer.items()}
    return write_model(folder / f"{kind}.gguf", shape, random_tensors(shape), keys)


def with_vocabulary(folder, shape, name):
    """A model with one of upstream's vocabularies."""
    vocabulary = gguf.GGUFReader(UPSTREAM_SOURCE / f"models/ggml-vocab-{name}.gguf")
    sample = gguf.GGUFReader(write_model(folder / "sample.gguf", shape, random_tensors(shape)))
    size = len(vocabulary.fields["tokenizer.ggml.tokens"].data)
    write_enlarged(folder / f"{name}.gguf", shape.but(vocab_size=size), sample, vocabulary)
    return folder / f"{name}.gguf"


def tiny_lora(folder):
    """Fits the model with plain attention."""
    name, width = "blk.0.attn_q.weight", _LLAMA.width
    tensors = {f"{name}.lora_a": np.ones((2, width), np.float32), f"{name}.lora_b": np.ones((width, 2), np.float32)}
    return write_gguf(folder / "lora.gguf", "llama", {"general.type": "adapter", "adapter.type": "lora"}, tensors)
