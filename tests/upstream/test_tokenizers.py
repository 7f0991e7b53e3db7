"""Vocabularies and tokenizers against upstream's, on seeded random text."""

import itertools
import json
import random
import re
import struct

import gguf
import pytest
import vocabularies as made
from support import UPSTREAM_SOURCE
from vocabularies import BYTE, BYTE_NAMES, CONTROL, NORMAL, UNKNOWN, USER_DEFINED, random_texts

MODELS = UPSTREAM_SOURCE / "models"
SHIPPED = sorted(path.stem.removeprefix("ggml-vocab-") for path in MODELS.glob("ggml-vocab-*.gguf"))
_LOADER = UPSTREAM_SOURCE / "src/llama-vocab.cpp"
PRE_TOKENIZERS = sorted(set(re.findall(r'tokenizer_pre == "(.+?)"', _LOADER.read_text()))) if _LOADER.exists() else []


def load(path, **overrides):
    return ("model", path, {"vocab_only": 1} | {f"tokenizer.ggml.{key}": value for key, value in overrides.items()})


def tokenize_all(texts):
    return [("tokenize", text, index % 2, index // 2 % 2) for index, text in enumerate(texts)]


def assert_same(commands, ours, theirs):
    for command, our, their in zip(commands, ours, theirs, strict=True):
        if command == "token_hashes":
            wrong = [token for token, (one, other) in enumerate(zip(our, their, strict=True)) if one != other]
            assert not wrong, f"these tokens differ: {wrong[:20]}"
        assert our == their, command


@pytest.fixture
def compare(ours, upstream, both):
    """Compares a vocabulary, its tokens for some texts, and the texts for some of its tokens."""

    def compare(loading, texts, our_loading=None):
        commands = ["vocab_info", "token_hashes", *tokenize_all(texts)]
        loaded, *theirs = upstream.script(loading, *commands)
        assert loaded, upstream.log
        rng, n_tokens = random.Random(1), theirs[0][1]
        lists = [*theirs[2:62], *([rng.randrange(n_tokens) for _ in range(8)] for _ in range(20))]
        back = [("detokenize", index // 4 % 2, index // 8 % 2, tokens) for index, tokens in enumerate(lists)]
        theirs += upstream.script(loading, *back)[1:]
        loaded, *our = ours.script(our_loading or loading, *commands, *back)
        assert loaded, ours.log
        assert_same([*commands, *back], our, theirs)

    return compare


@pytest.fixture(scope="module")
def telltale(tmp_path_factory):
    return made.write_telltale(tmp_path_factory.mktemp("telltale") / "vocab.gguf", pre="default")


def test_upstream_has_what_these_tests_run_over():
    assert len(SHIPPED) >= 15
    assert len(PRE_TOKENIZERS) >= 100


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_vocabulary(compare, name):
    compare(load(MODELS / f"ggml-vocab-{name}.gguf"), random_texts(name, 300))


# With its own model, which drops the spaces on which upstream aborts, "whitespace" is tested below.
@pytest.mark.parametrize("name", [name for name in PRE_TOKENIZERS if name != "whitespace"])
def test_pre_tokenizer(both, telltale, name):
    texts = [*random_texts(name, 40, longest=400), b" " * 1100 + b"a", *random_texts(name, 40, longest=3)]
    tidied = [made.BYTE_LEVEL.index(char) for char in "aĠ."]
    commands = [load(telltale, pre=f"str:{name}", bos_token_id="int:7"), "vocab_info", "token_hashes"]
    commands += [("detokenize", 0, 0, tidied), *tokenize_all(texts), load(telltale, pre=f"str:{name}"), "vocab_info"]
    assert_same(commands, *both(*commands))


def code_points():
    """All of the planes that have characters other than private ones, and a little of those."""
    return map(chr, itertools.chain(range(1, 0x32400), range(0xE0000, 0xE0200), range(0x10FFF0, 0x110000)))


def in_chunks(parts, size):
    parts = iter(parts)
    while chunk := "".join(itertools.islice(parts, size)):
        yield chunk.encode(errors="surrogatepass")


@pytest.mark.parametrize("name", ["qwen35", "deepseek-v3", "deepseek-llm"])
def test_class_of_every_character(both, telltale, name):
    texts = in_chunks((f"a{char}!{char}1" for char in code_points()), 500)
    commands = [load(telltale, pre=f"str:{name}"), *tokenize_all(texts)]
    assert_same(commands, *both(*commands))


@pytest.mark.parametrize("strip_accents", [0, 1])
def test_case_and_accents_of_every_character(both, tmp_path, strip_accents):
    chars = [char for char in code_points() if not "\ud800" <= char <= "\udfff"]
    path = made.write(tmp_path / "vocab.gguf", "bert", ["▁x", *chars, *(f"▁{char}" for char in chars if char != "x")])
    texts = in_chunks((f"x{char} " for char in code_points()), 500)
    commands = [load(path, **{"normalizer.strip_accents": f"bool:{strip_accents}"}), *tokenize_all(texts)]
    assert_same(commands, *both(*commands))


@pytest.mark.parametrize(("prefix", "collapse", "compose"), list(itertools.product([False, True], repeat=3)))
def test_unigram(compare, tmp_path, prefix, collapse, compose):
    pieces, scores = made.substrings(2)
    rules = made.charsmap({"\n": " ", "\t": " ", "ａ": "a", "½": "1 2", "e\u0301": "é", "e": "E", "\u200d": ""})
    switches = {"add_space_prefix": prefix, "remove_extra_whitespaces": collapse, "normalizer.nfc": compose}
    tokens, types = ["<pad>", "</s>", "<unk>", "there", *pieces], [CONTROL, CONTROL, UNKNOWN, USER_DEFINED]
    keys = switches | {"scores": [0.0] * 4 + scores, "precompiled_charsmap": rules}
    path = made.write(tmp_path / "vocab.gguf", "t5", tokens, types + [NORMAL] * len(pieces), **keys)
    compare(load(path), random_texts(3, 200))


@pytest.mark.parametrize("model", ["llama", "plamo2", "plamo3", "test"])
def test_scored_pieces(compare, tmp_path, model):
    pieces, scores = made.substrings(4)
    tokens = ["<unk>", "<s>", "</s>", *BYTE_NAMES, *pieces]
    types = [UNKNOWN, CONTROL, CONTROL] + [BYTE] * 256 + [NORMAL] * len(pieces)
    keys = {"scores": [0.0] * 259 + scores, "add_bos_token": True, "suppress_tokens": [5, -1, 10**6, 3]}
    compare(load(made.write(tmp_path / "vocab.gguf", model, tokens, types, **keys)), random_texts(5, 300))


def test_rwkv(compare, tmp_path):
    pieces = {bytes([byte]) for byte in range(256)} | {piece.encode() for piece in made.substrings(6)[0]}
    tokens = [repr(piece)[2:-1] for piece in sorted(pieces)]
    compare(load(made.write(tmp_path / "vocab.gguf", "rwkv", tokens)), random_texts(7, 300))


@pytest.mark.parametrize(
    "keys",
    [
        {"model": "whitespace", "pre": "whitespace"},
        {"model": "whitespace", "pre": "whitespace", "normalizer.lowercase": True},
        {"pre": "sarvam-moe", "metaspace.prepend_scheme": "first", "add_eos_token": True},
        {"clean_spaces": False},
    ],
    ids=str,
)
def test_bpe_switches(compare, tmp_path, keys):
    compare(load(made.write_telltale(tmp_path / "vocab.gguf", **keys)), random_texts(8, 200))


@pytest.mark.parametrize(("guess", "tail"), [(False, []), (True, ["ANNNNN", "ACNNNN"])])
def test_dna(compare, tmp_path, guess, tail):
    kmers = [f"{''.join(kmer)}\ue000" for kmer in [*itertools.product("ACGT", repeat=6), *tail]]
    extra = ["<dna>", "</dna>", "<oov>", *kmers]
    path = made.write_telltale(tmp_path / "vocab.gguf", "hybriddna", extra, pre="qwen2", dna_auto_tags=guess)
    dna = ["<dna>", "</dna>", "A", "AC", "acgt", "GATTACA", "N", "ACG TA\tC GGTCA  A T ", "A C G T A C"]
    compare(load(path), random_texts(9, 400, extra=dna * 12))


@pytest.mark.parametrize(
    ("folder", "converted"),
    [
        ("SmolLM2-135M-Instruct", "smollm2-f16.gguf"),
        ("all-MiniLM-L6-v2", "minilm-f16.gguf"),
        ("ms-marco-MiniLM-L6-v2", "reranker-f16.gguf"),
    ],
)
def test_a_folder_tokenizes_as_its_conversion(compare, real_model, folder, converted):
    compare(load(real_model(converted)), random_texts(10, 200), our_loading=load(real_model(folder)))


@pytest.mark.parametrize("name", ["tokenizer.model", "tokenizer.json"])
def test_a_folder_with_llama_2s_tokenizer(ours, upstream, real_model, tmp_path, name):
    original = MODELS / "ggml-vocab-llama-spm.gguf"
    fields = gguf.GGUFReader(original).fields
    tokens, scores, types = (fields[f"tokenizer.ggml.{key}"].contents() for key in ["tokens", "scores", "token_type"])
    if name == "tokenizer.model":
        pieces = [
            struct.pack(f"<BB{len(text)}sBfBB", 0x0A, len(text), text, 0x15, score, 0x18, kind)
            for text, score, kind in zip(map(str.encode, tokens), scores, types, strict=True)
        ]
        (tmp_path / name).write_bytes(b"".join(bytes([0x0A, len(piece)]) + piece for piece in pieces))
    else:
        ids = {token: index for index, token in enumerate(tokens)}
        best_first = sorted(tokens, key=lambda token: -scores[ids[token]])
        halves = [(token[:at], token[at:]) for token in best_first for at in range(1, len(token))]
        merges = [pair for pair in halves if set(pair) <= ids.keys()]
        model = {"type": "BPE", "byte_fallback": True, "vocab": ids, "merges": merges}
        added = [{"id": index, "content": tokens[index], "special": True} for index in range(3)]
        tokenizer = {"model": model, "added_tokens": added, "normalizer": {"type": "Prepend"}}
        (tmp_path / name).write_text(json.dumps(tokenizer))
    for borrowed in ["config.json", "model.safetensors"]:
        (tmp_path / borrowed).symlink_to(real_model("SmolLM2-135M-Instruct") / borrowed)
    # The runs of spaces all have one score, which an order of merges cannot express.
    texts = [re.sub(b"( |\xe2\x96\x81)+", b" ", text).strip() for text in random_texts(11, 300)]
    commands = [("tokenize", text, 0, 0) for text in texts]
    assert_same(["load", *commands], ours.script(load(tmp_path), *commands), upstream.script(load(original), *commands))


@pytest.mark.parametrize("name", ["bert-bge", "deepseek-llm", "gemma-4", "llama-spm", "mpt", "nomic-bert-moe", "qwen2"])
def test_long_runs_on_a_small_stack(ours, name):
    """Upstream overflows even a large stack on some of these."""
    units = ["a", "A1", "7", "-", "中", " x", "\n.", " " * 10 + "."]
    loaded, *counts = ours.script(
        load(MODELS / f"ggml-vocab-{name}.gguf"), *(("tokenize_run", unit, 30_000) for unit in units)
    )
    assert loaded
    assert min(counts) > 0
