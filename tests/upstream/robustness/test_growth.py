"""Tokenizers and grammars take about ten times the instructions for ten times the input, as callgrind counts them."""

import re

import pytest
from support import ROOT, run
from support.programs import build
from support.vocabularies import TOKENIZERS, tiny_vocabulary

pytestmark = pytest.mark.slow

# Linear work gives 10, a heap or a sort about 13, and quadratic work up to 100.
MOST_GROWTH = 14
UNITS = [
    "It's 12 o'clock, and 中文 é.\n",
    "a",
    "A",
    "7",
    " ",
    "\n",
    " \n",
    "-",
    "中",
    "\u0301",
    "<s>",
    "ACGT ",
    "<dna>",
]
# One name for each way of splitting.
PRE_TOKENIZERS = {
    stages: name
    for name, stages in re.findall(r'"([^"]+)" =>\s+\[(.*?)\]', (ROOT / "src/vocab/split/names.rs").read_text())
}
JSON = r"""root ::= value*
value ::= "[" (value ("," value)*)? "]" | "\"" [^"]* "\"" | [0-9]{1,9} ";"
"""


@pytest.fixture(scope="module")
def growth(ours, tmp_path_factory):
    return build(ours, tmp_path_factory.mktemp("growth"), "growth")


@pytest.fixture
def check(growth, tmp_path):
    def check_growth(*arguments, model="gpt2", pre="gpt-2"):
        dumps = tmp_path / "counts"
        options = ["--tool=callgrind", "--instr-atstart=no", "--combine-dumps=yes", f"--callgrind-out-file={dumps}"]
        run("valgrind", *options, growth, tiny_vocabulary(tmp_path, model, pre), *arguments)
        *counts, _ = map(int, re.findall(r"^totals: (\d+)", dumps.read_text(), re.MULTILINE))
        ratios = [round(large / small, 1) for small, large in zip(counts[::2], counts[1::2], strict=True)]
        print(f"growth {max(ratios)}")
        assert max(ratios) <= MOST_GROWTH, ratios

    return check_growth


@pytest.mark.parametrize("model", TOKENIZERS)
def test_tokenizer(check, model):
    check("tokenize", *UNITS, model=model)


@pytest.mark.parametrize("pre", PRE_TOKENIZERS.values())
def test_pre_tokenizer(check, pre):
    check("tokenize", *UNITS[:-3], pre=pre)


@pytest.mark.parametrize(
    "parts",
    [
        ("root ::= r00000\n", 'r@ ::= "a"? r~\n', ""),
        ("root ::= ", '"w@" | ', '"b"'),
        ("root ::= ", '("\\"k@\\":" [0-9]{1,5})? ', ""),
        ("root ::= [", "\\U000@-\\U000~", "]"),
    ],
    ids=["chain", "alternatives", "optional keys", "class"],
)
def test_compiling_a_grammar(check, parts):
    check("compile", *parts)


@pytest.mark.parametrize(
    "parts",
    [
        (JSON, '[1;,"text",[]]'),
        (JSON, "["),
        ('root ::= "b" root | "b"', "b"),
        ('root ::= (("b"{1,1000} ","){1,1000} ";"){1,1000}', "bb,bbb,;"),
        ("root ::= [a-z ]{0,100000}", "some words "),
        ("root ::= .*", "some <tool words ", "<tool_call>"),
        ("root ::= .*", "some <tool words ", r"^[\s\S]*?(<tool_call>)[\s\S]*$"),
        ("root ::= .*", "some <tool words ", r"<\w+>|\s*\{"),
    ],
    ids=["json", "nesting", "recursion", "nested repeats", "long repeat", "word", "whole text", "alternatives"],
)
def test_following_a_grammar(check, parts):
    check("follow", *parts)
