"""The tokenizers of GGUF files on seeded random text: against upstream's, and where that errs against `tokenizers`."""

import itertools
import json
import random
import re
import struct
import unicodedata

import gguf
import pytest
from support import UPSTREAM_SOURCE, pipelines
from support import vocabularies as made
from support.vocabularies import (
    BYTE,
    BYTE_NAMES,
    CONTROL,
    NORMAL,
    UNKNOWN,
    USER_DEFINED,
    code_points,
    in_chunks,
    random_texts,
)
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

MODELS = UPSTREAM_SOURCE / "models"
SHIPPED = sorted(path.stem.removeprefix("ggml-vocab-") for path in MODELS.glob("ggml-vocab-*.gguf"))
_LOADER = UPSTREAM_SOURCE / "src/llama-vocab.cpp"
PRE_TOKENIZERS = sorted(set(re.findall(r'tokenizer_pre == "(.+?)"', _LOADER.read_text()))) if _LOADER.exists() else []


# Upstream tells upper from lower case only in ASCII for these, or not at all.
CASED = ["gpt-4o", "llama4", "kanana2", "talkie", "minimax-m2", "granite-embed-multi-97m", "inkling2", "kimi-k2"]
CASED += ["tekken", "pixtral", "tekken-num3", "nemotron-3.5-embed", "tiny_aya", "cohere2moe", "youtu", "flint"]
# The categories of characters that it puts in other classes than the publisher does.
MISREAD = {"kimi-k2": ["Lo", "Mn", "Mc", "Me", "So"], "superbpe": ["Nd"]}
MISREAD |= dict.fromkeys(["tiny_aya", "cohere2moe"], ["Nd", "Nl", "No"])
MISREAD |= dict.fromkeys(["deepseek-llm", "deepseek-coder"], ["Zs", "Zl", "Zp"])


def without(categories, text):
    return "".join(char for char in text if char == " " or unicodedata.category(char) not in categories)


def is_known_upstream(char):
    """It has an older Unicode, and does not fold the long s."""
    return char != "ſ" and (unicodedata.category(char) != "Cn" or char == "\u0378")


def texts_for_upstream(*arguments, change=str, **options):
    """Random texts without what upstream gets wrong."""
    texts = (text.decode(errors="surrogateescape") for text in random_texts(*arguments, **options))
    # It strips only ASCII's spaces.
    texts = (re.sub(r"\s+<mask>", " <mask>", change(text)) for text in texts)
    return ["".join(filter(is_known_upstream, text)).encode(errors="surrogateescape") for text in texts]


def load(path, **overrides):
    return ("model", path, {"vocab_only": 1} | {f"tokenizer.ggml.{key}": value for key, value in overrides.items()})


def tokenize_all(texts):
    return [("tokenize", text, index % 2, index // 2 % 2) for index, text in enumerate(texts)]


def assert_same(commands, ours, theirs, other_pieces=()):
    for command, our, their in zip(commands, ours, theirs, strict=True):
        if command == "token_hashes":
            wrong = {token for token, (one, other) in enumerate(zip(our, their, strict=True)) if one != other}
            assert wrong <= set(other_pieces), f"these tokens differ: {sorted(wrong - set(other_pieces))[:20]}"
        else:
            assert our == their, command


def not_byte_level(tokens):
    """Upstream gives a marker for each character of these that stands for no byte."""
    alphabet = set(made.BYTE_LEVEL)
    return {index for index, token in enumerate(tokens) if not alphabet.issuperset(token)}


@pytest.fixture
def compare(ours, upstream):
    """Compares a vocabulary, its tokens for some texts, and the texts for some of its tokens."""

    def compare(path, texts, other_pieces=()):
        loading = load(path)
        commands = ["vocab_info", "token_hashes", *tokenize_all(texts)]
        loaded, *theirs = upstream.script(loading, *commands)
        assert loaded, upstream.log
        rng, n_tokens = random.Random(1), theirs[0][1]
        lists = [*theirs[2:62], *([rng.randrange(n_tokens) for _ in range(8)] for _ in range(20))]
        lists = [[token for token in tokens if token not in other_pieces] for tokens in lists]
        back = [("detokenize", index // 4 % 2, index // 8 % 2, tokens) for index, tokens in enumerate(lists)]
        theirs += upstream.script(loading, *back)[1:]
        loaded, *our = ours.script(loading, *commands, *back)
        assert loaded, ours.log
        assert_same([*commands, *back], our, theirs, other_pieces)

    return compare


TELLTALE_TOKENS, TELLTALE_MERGES = made.telltale_bpe()
TELLTALE_RAW = not_byte_level(TELLTALE_TOKENS)


@pytest.fixture(scope="module")
def telltale(tmp_path_factory):
    return made.write_telltale(tmp_path_factory.mktemp("telltale") / "vocab.gguf", pre="default")


def test_upstream_has_what_these_tests_run_over():
    assert len(SHIPPED) >= 15
    assert len(PRE_TOKENIZERS) >= 100


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_vocabulary(compare, name):
    path = MODELS / f"ggml-vocab-{name}.gguf"
    other_pieces = not_byte_level(made.strings_of(path, "tokens")) if name == "command-r" else ()
    # Upstream takes Qwen's ordinary token "</s>" for a special one, and Phi-3's markers strip only ASCII's spaces.
    changes = {"qwen": lambda text: text.replace("</s>", ""), "phi-": lambda text: " ".join(text.split())}
    changes["deep"] = lambda text: without(MISREAD[name], text)
    changes["bert"] = lambda text: re.sub(r"[^ -~\t\n]", "", text)
    compare(path, texts_for_upstream(name, 300, change=changes.get(name[:4], str)), other_pieces)


# With its own model, which drops the spaces on which upstream aborts, "whitespace" is tested below.
@pytest.mark.parametrize("name", [name for name in PRE_TOKENIZERS if name != "whitespace"])
def test_pre_tokenizer(both, telltale, name):
    def change(text):
        return without(MISREAD.get(name, ()), without(["Lu"], text.lower()) if name in CASED else text)

    texts = [*texts_for_upstream(name, 40, 400, change=change), *texts_for_upstream(name, 40, 3, change=change)]
    commands = [load(telltale, pre=f"str:{name}", bos_token_id="int:7"), "vocab_info", "token_hashes"]
    commands += [("detokenize", 0, 0, [made.BYTE_LEVEL.index(char) for char in "aĠ."])]
    commands += [*tokenize_all([*texts, b" " * 1100 + b"a"]), load(telltale, pre=f"str:{name}"), "vocab_info"]
    assert_same(commands, *both(*commands), TELLTALE_RAW)


def assert_as_publisher(ours, loading, tokenizer, texts):
    loaded, *answers = ours.script(loading, *(("tokenize", text, 0, 0) for text in texts))
    assert loaded, ours.log
    for text, answer in zip(texts, answers, strict=True):
        assert answer == tokenizer.encode(text).ids, text


SPLITS = {name: [pattern] for name, pattern in pipelines.PATTERNS.items()} | {
    "tiny_aya": [r"\d{1,3}(?=(?:\d{3})*\b)", pipelines.PATTERNS["gpt-4o"]],
    "superbpe": [r"\p{N}+", r"(?=(\d{3})+(?!\d))"],
    "deepseek-coder": [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u0800-\u9fa5\uac00-\ud7ff]+", r"\p{N}"],
}


@pytest.mark.parametrize("name", SPLITS)
def test_pre_tokenizer_as_its_publisher_has_it(ours, telltale, name):
    # Of two tokens with one text, the first counts.
    ids = {token: index for index, token in reversed(list(enumerate(TELLTALE_TOKENS)))}
    tokenizer = Tokenizer(models.BPE(ids, TELLTALE_MERGES, ignore_merges=name == "tekken"))
    tokenizer.normalizer = normalizers.NFC()
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in SPLITS[name]]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, pre_tokenizers.ByteLevel(False, use_regex=False)])
    loading = load(telltale, pre=f"str:{name}", **{"normalizer.nfc": "bool:1"})
    assert_as_publisher(ours, loading, tokenizer, pipelines.texts(name, 600, ["々", "〇"]))


@pytest.mark.parametrize(("lowercase", "strip_accents"), list(itertools.product([False, True], repeat=2)))
def test_word_piece_as_its_publisher_has_it(ours, lowercase, strip_accents):
    path = MODELS / "ggml-vocab-bert-bge.gguf"
    spelled = (re.sub(r"^(?!▁|\[\w)", "##", text) for text in made.strings_of(path, "tokens"))
    tokens = [text.removeprefix("▁") for text in spelled]
    tokenizer = Tokenizer(models.WordPiece({token: index for index, token in enumerate(tokens)}))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip_accents)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    switches = {"normalizer.lowercase": f"bool:{lowercase:d}", "normalizer.strip_accents": f"bool:{strip_accents:d}"}
    assert_as_publisher(ours, load(path, **switches), tokenizer, pipelines.texts(0, 400, ["a" * 50]))


@pytest.mark.parametrize("name", ["qwen35", "deepseek-v3", "deepseek-llm"])
def test_class_of_every_character(both, telltale, name):
    chars = without(MISREAD.get(name, ()), filter(is_known_upstream, code_points()))
    texts = in_chunks((f"a{char}!{char}1" for char in chars), 500)
    commands = [load(telltale, pre=f"str:{name}"), *tokenize_all(texts)]
    assert_same(commands, *both(*commands))


@pytest.mark.parametrize(("prefix", "collapse", "compose"), list(itertools.product([False, True], repeat=3)))
def test_unigram(compare, tmp_path, prefix, collapse, compose):
    pieces, scores = made.substrings(2)
    rules = made.charsmap({"\n": " ", "\t": " ", "ａ": "a", "½": "1 2", "e\u0301": "é", "e": "E", "\u200d": ""})
    switches = {"add_space_prefix": prefix, "remove_extra_whitespaces": collapse, "normalizer.nfc": compose}
    tokens, types = ["<pad>", "</s>", "<unk>", "@@", *pieces], [CONTROL, CONTROL, UNKNOWN, USER_DEFINED]
    keys = switches | {"scores": [0.0] * 4 + scores, "precompiled_charsmap": rules}
    path = made.write(tmp_path / "vocab.gguf", "t5", tokens, types + [NORMAL] * len(pieces), **keys)
    compare(path, texts_for_upstream(3, 200, extra=["@@"]))


@pytest.mark.parametrize("model", ["llama", "plamo2", "plamo3", "test"])
def test_scored_pieces(compare, tmp_path, model):
    pieces, scores = made.substrings(4)
    tokens = ["<unk>", "<s>", "</s>", *BYTE_NAMES, *pieces]
    types = [UNKNOWN, CONTROL, CONTROL] + [BYTE] * 256 + [NORMAL] * len(pieces)
    keys = {"scores": [0.0] * 259 + scores, "add_bos_token": True, "suppress_tokens": [5, -1, 10**6, 3]}
    # Upstream builds control tokens from their names even without parse_special.
    texts = texts_for_upstream(5, 300, change=lambda text: re.sub("<(/?s|unk)>", "", text))
    compare(made.write(tmp_path / "vocab.gguf", model, tokens, types, **keys), texts)


def test_rwkv(compare, tmp_path):
    pieces = {bytes([byte]) for byte in range(256)} | {piece.encode() for piece in made.substrings(6)[0]}
    tokens = [repr(piece)[2:-1] for piece in sorted(pieces)]
    compare(made.write(tmp_path / "vocab.gguf", "rwkv", tokens), texts_for_upstream(7, 300))


@pytest.mark.parametrize(
    "keys",
    [
        {"model": "whitespace", "pre": "whitespace"},
        {"model": "whitespace", "pre": "whitespace", "normalizer.lowercase": True},
        {"pre": "sarvam-moe", "metaspace.prepend_scheme": "first", "add_eos_token": True},
    ],
    ids=str,
)
def test_bpe_switches(compare, tmp_path, keys):
    # Upstream's lowercase of it lacks the dot.
    texts = texts_for_upstream(8, 200, change=lambda text: text.replace("İ", ""))
    compare(made.write_telltale(tmp_path / "vocab.gguf", **keys), texts, TELLTALE_RAW)


@pytest.mark.parametrize(("guess", "tail"), [(False, []), (True, ["ANNNNN", "ACNNNN"])])
def test_dna(compare, tmp_path, guess, tail):
    kmers = [f"{''.join(kmer)}\ue000" for kmer in [*itertools.product("ACGT", repeat=6), *tail]]
    extra = ["<dna>", "</dna>", "<oov>", *kmers]
    path = made.write_telltale(tmp_path / "vocab.gguf", "hybriddna", extra, pre="qwen2", dna_auto_tags=guess)
    dna = ["<dna>", "</dna>", "A", "AC", "acgt", "GATTACA", "N", "ACG TA\tC GGTCA  A T ", "A C G T A C"]
    compare(path, texts_for_upstream(9, 400, extra=dna * 12), TELLTALE_RAW)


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
        steps = [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
        tokenizer = {"model": model, "added_tokens": added, "normalizer": {"normalizers": steps}}
        (tmp_path / name).write_text(json.dumps(tokenizer))
    for borrowed in ["config.json", "model.safetensors"]:
        (tmp_path / borrowed).symlink_to(real_model("SmolLM2-135M-Instruct") / borrowed)
    # The runs of spaces all have one score, which an order of merges cannot express.
    texts = [re.sub(b"( |\xe2\x96\x81)+", b" ", text).strip() for text in random_texts(11, 300, broken=False)]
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
