"""Made-up vocabularies, and random text that probes the edges of tokenizers."""

import itertools
import random
import string
import struct

import gguf

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
BYTE_NAMES = [f"<0x{byte:02X}>" for byte in range(256)]

_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_SPARE = itertools.count(0x100)
BYTE_LEVEL = [chr(byte if byte in _VISIBLE else next(_SPARE)) for byte in range(256)]

_WORDS = """
    the Quick BROWN foxJumps HTTPServer x I 's 'S 't 're 'RE 've 'm 'll 'Ll 'd 'ſ ' 1 23 456 78901 ٣ Ⅷ ½
    é É e\u0301 \u0301 \u0323\u0301 ǅ ʰ İ ß Привет ΟΔΟΣ 中文 鿿 かな カナ 한글 ㄅ ไทย हिन्दी
    😀 € © ▁ ▁▁ ａ ！ … “ 。 ， 、 ।
    <sentinel:12> IMGIMGABZ IMGIMGABCDEZ <|plamo:x|> <|plamo: |> <s> </s> <unk> <mask> [MASK] [SEP] <bos>
    <|endoftext|> <|im_start|> <|im_end|> <|end|> <|user|> <|eot_id|> <|begin_of_text|> <|turn> <fim_prefix>
"""
FRAGMENTS = [
    *_WORDS.split(),
    *string.punctuation,
    *"\t\r\x0b\x00\x1c\x7f\x85\xa0\u2003\u2028\u3000\u200c\u200d\ufeff\ufffd\uee00\u0378",
    *[" "] * 24,
    *["\n"] * 6,
    *["  ", "     ", "\r\n", " \n", "\n/", " ' ", " ?", "....", "aaaaa", "[\u200c", "<\u200c"],
]
BROKEN = [b"\x80", b"\xc3", b"\xc0\x80", b"\xe2\x96", b"\xed\xa0\x80", b"\xf0\x9f", b"\xf4\x90\x80\x80", b"\xff"]


def random_texts(seed, count, longest=40, extra=(), broken=True):
    """Texts as bytes, beginning with the empty one. With `broken`, some are not UTF-8."""
    rng = random.Random(seed)
    fragments = [*FRAGMENTS, *extra]

    def fragment():
        kind = rng.random()
        if kind < 0.03 and broken:
            return rng.choice([*BROKEN, rng.randbytes(2)])
        if kind < 0.08:
            return chr(rng.randrange(rng.choice([0x800, 0xD800, 0x33000]))).encode(errors="ignore")
        return rng.choice(fragments).encode()

    return [b"", *(b"".join(fragment() for _ in range(rng.randint(1, longest))) for _ in range(count))]


def code_points(surrogates=True):
    """All of the planes that have characters other than private ones, and a little of those."""
    codes = itertools.chain(range(1, 0x32400), range(0xE0000, 0xE0200), range(0x10FFF0, 0x110000))
    return (chr(code) for code in codes if surrogates or not 0xD800 <= code < 0xE000)


def in_chunks(parts, size):
    parts = iter(parts)
    while chunk := "".join(itertools.islice(parts, size)):
        yield chunk.encode(errors="surrogatepass")


def strings_of(path, name):
    """An array of strings under tokenizer.ggml, which the `gguf` package takes seconds to read."""
    data, key = path.read_bytes(), f"tokenizer.ggml.{name}".encode()
    at = data.index(key) + len(key) + 16
    for _ in range(struct.unpack_from("<Q", data, at - 8)[0]):
        start = at + 8
        at = start + struct.unpack_from("<Q", data, at)[0]
        yield data[start:at].decode()


def write(path, model, tokens, types=None, **keys):
    """Writes a GGUF file that holds only a tokenizer. Each of `keys` goes under tokenizer.ggml."""
    writer = gguf.GGUFWriter(path, "llama")
    for name, value in ({"model": model, "tokens": tokens, "token_type": types} | keys).items():
        kinds = {int: gguf.GGUFValueType.UINT32, bytes: gguf.GGUFValueType.ARRAY}
        if value is not None:
            kind = kinds.get(type(value)) or gguf.GGUFValueType.get_type(value)
            writer.add_key_value(f"tokenizer.ggml.{name}", value, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def telltale_bpe():
    """Tokens and merges by which any two bytes merge, so that the tokens show where text was cut.

    A real vocabulary hides most wrong cuts, having no merge across the right ones.
    """
    rng = random.Random(1)
    pairs = [(left, right) for left in range(0xC0) for right in [*range(0x80), *range(0xC2, 0xF5)]]
    rng.shuffle(pairs)
    merges = [(BYTE_LEVEL[left], BYTE_LEVEL[right]) for left, right in pairs]
    merges += [pair for char in [*BYTE_LEVEL[0x21:0x7F], "\n"] for pair in [("▁", char), (char, "▁")]]
    merges += [("▁", "▁"), ("ĠĠ", "ĠĠ")]
    # No merge makes these, so they show whether whole words are looked up.
    words = ["the", "Ġthe", "Quick", "\n\n"]
    return [*BYTE_LEVEL, "▁", "\n", " ", *words, *map("".join, merges)], merges


def write_telltale(path, model="gpt2", extra=(), **keys):
    plain, merges = telltale_bpe()
    control = ["<unk>", "<s>", "</s>", "<mask>", "<|user|>"]
    types = [NORMAL] * len(plain) + [BYTE] * 256 + [CONTROL] * len(control) + [NORMAL] * len(extra)
    tokens = [*plain, *BYTE_NAMES, *control, *extra]
    ids = {f"{role}_token_id": tokens.index(name) for role, name in [("unknown", "<unk>"), ("eos", "</s>")]}
    return write(path, model, tokens, types, merges=list(map(" ".join, merges)), **ids | keys)


def substrings(seed):
    """Distinct short pieces of random text, spaces marked, with scores that often tie."""
    rng = random.Random(seed)
    text = b"".join(random_texts(seed, 300, broken=False)).decode().replace(" ", "▁").replace("\0", "")
    starts = rng.choices(range(len(text)), k=4000)
    pieces = sorted({text[start : start + rng.randint(1, 4)] for start in starts} - {"<s>", "</s>"})
    return pieces, [-rng.randint(1, 40) / 4 for _ in pieces]


def charsmap(rules):
    """SentencePiece's compiled form of {text: replacement}. Each trie node gets a block of 256 units to itself."""
    rules = {text.encode(): replacement.encode() for text, replacement in rules.items()}
    prefixes = sorted({text[:length] for text in rules for length in range(len(text) + 1)})
    block = {prefix: 256 * (index + 1) for index, prefix in enumerate(prefixes)}
    units, replacements = [0] * (256 * (len(prefixes) + 1)), b""
    units[0] = block[b""] << 10
    for prefix in prefixes[1:]:
        at = block[prefix[:-1]] ^ prefix[-1]
        units[at] = (at ^ block[prefix]) << 10 | (prefix in rules) << 8 | prefix[-1]
        if prefix in rules:
            units[block[prefix]] = 1 << 31 | len(replacements)
            replacements += rules[prefix] + b"\0"
    return struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + replacements


TOKENIZERS = ["gpt2", "llama", "bert", "t5", "rwkv", "plamo2", "plamo3", "gemma4", "whitespace", "hybriddna"]


def tiny_vocabulary(folder, model, pre="default"):
    """Spells every byte, and merges runs of `a` and of spaces."""
    is_byte_level = model in ("gpt2", "hybriddna")
    space = BYTE_LEVEL[ord(" ")] if is_byte_level else "▁"
    halves = [unit * count for unit in ("a", space) for count in (1, 2, 4)]
    single = BYTE_LEVEL if is_byte_level else [space, "a", "1", ".", "中"]
    typed = dict.fromkeys(["<unk>", "<s>", "</s>", "<dna>", "</dna>", "<oov>"], CONTROL)
    typed |= dict.fromkeys([] if is_byte_level else BYTE_NAMES, BYTE)
    typed |= dict.fromkeys([*single, *(half * 2 for half in halves)], NORMAL)
    keys = {"pre": pre, "merges": [f"{half} {half}" for half in halves], "normalizer.nfc": True, "dna_auto_tags": True}
    write(folder / "vocabulary.gguf", model, list(typed), list(typed.values()), **keys)
    return folder / "vocabulary.gguf"
