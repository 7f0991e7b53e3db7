"""A grammar allows the tokens that upstream's allows, along random walks and given texts."""

import random

import pytest
from support import UPSTREAM_SOURCE

SHIPPED = UPSTREAM_SOURCE / "grammars"
STRUCTURE = '"",,::{}[]()\n.;<>'

JSON_PARTS = r"""
char ::= [^"\\\x7F\x00-\x1F] | [\\] (["\\bfnrt] | "u" [0-9a-fA-F]{4})
integer ::= ("-"? ([0] | [1-9] [0-9]{0,15})) space
number ::= ("-"? ([0] | [1-9] [0-9]{0,15})) ("." [0-9]{1,16})? ([eE] [-+]? [0-9]{1,3})? space
string ::= "\"" char* "\"" space
space ::= | " " | "\n"{1,2} [ \t]{0,20}
"""
SCHEMAS = {
    "bounded": r"""root ::= "{" space "\"name\"" space ":" space "\"" char{3,24} "\"" space ("," space tags)? "}" space
tags ::= "\"tags\"" space ":" space "[" space (tag ("," space tag){0,3})? "]" space
tag ::= "\"" char{0,5} "\"" space""",
    "tools": r"""root ::= "[" space call ("," space call)* "]"
call ::= weather | weather-week | write | translate
weather ::= "{\"name\":\"weather\",\"city\":" string "}"
weather-week ::= "{\"name\":\"weather_week\",\"days\":" integer ("," "\"unit\":" ("\"°C\"" | "\"°F\""))? "}"
write ::= "{\"name\":\"write\",\"at\":[" number "," number "]}"
translate ::= "{\"name\":\"翻訳\",\"flag\":\"🇯🇵\"}" """,
    "other-keys": r"""root ::= "{" space (key ":" space (string | integer) ("," space key ":" space string)*)? "}"
key ::= ["] ([i] ([d] char+ | [^"d] char*) | [^"i] char*)? ["] space""",
    "until-tag": r"""root ::= ("<p>" text "</p>")+
text ::= ([^<] | "<" [^/] | "</" [^p] | "</p" [^>])*""",
}


def vocabulary(name):
    return ("model", UPSTREAM_SOURCE / f"models/ggml-vocab-{name}.gguf", {"vocab_only": 1})


def assert_same_walks(both, name, grammars, steps, favourites=STRUCTURE):
    commands = [vocabulary(name)]
    for seed, grammar in enumerate(grammars):
        commands += [("sampler", 0, "grammar", grammar), ("grammar_walk", 0, seed, steps, favourites)]
    ours, theirs = both(*commands)
    assert ours[1::2] == theirs[1::2] == [1] * len(grammars)
    for grammar, our_walk, their_walk in zip(grammars, ours[2::2], theirs[2::2], strict=True):
        assert our_walk == their_walk, grammar
        assert not any(contradictions for *_, contradictions in our_walk), grammar


@pytest.mark.parametrize(("name", "steps"), [("llama-spm", 100), ("qwen2", 20)])
def test_shipped_grammars(both, name, steps):
    grammars = [path.read_text() for path in sorted(SHIPPED.glob("*.gbnf"))]
    assert len(grammars) >= 8
    assert_same_walks(both, name, grammars, steps)


@pytest.mark.parametrize(("name", "steps"), [("llama-spm", 150), ("qwen2", 30)])
def test_grammars_as_schemas_produce_them(both, name, steps):
    assert_same_walks(both, name, [grammar + JSON_PARTS for grammar in SCHEMAS.values()], steps)


def random_grammar(r, n_rules=3):
    """Upstream takes all of these: nothing that can be empty is repeated, and rules call back only after reading."""

    def terminal():
        literals = ['"a"', '"ab"', '"b"', '" "', '"the"', '"é"', '"\\u20ac"', '"😀"', '"\\n"']
        classes = ["[a-e]", "[^a-z]", "[a-z ]", "[^é]", "[à-ÿ一-鿿]", "[^\\x00-\\x7f]", "[0-9-]", "."]
        tokens = ["<[260]>", "<[97-120,300-400]>", "!<[262-9000]>", "<s>", "!<s>"]
        return r.choice(r.choices([literals, classes, tokens], [10, 10, 1])[0])

    def solid(rule, depth):
        kind = r.random()
        if kind < 0.25 and depth < 2:
            return f"({alternatives(rule, depth + 1)})"
        if kind < 0.4 and rule + 1 < n_rules:
            return f"r{r.randrange(rule + 1, n_rules)}"
        return terminal()

    def sequence(rule, depth):
        items = [
            solid(rule, depth) + r.choice(["", "", "?", "*", "+", "{2}", "{0,3}", "{2,}", "{0}"])
            for _ in range(r.randint(0, 2))
        ]
        items.insert(r.randint(0, len(items)), solid(rule, depth) + r.choice(["", "", "{1,3}"]))
        if r.random() < 0.15:
            items.append(f'"(" r{r.randrange(n_rules)}' + r.choice(["", "?", ' ")"']))
        return " ".join(items)

    def alternatives(rule, depth):
        return " | ".join(sequence(rule, depth) for _ in range(r.randint(1, 2)))

    return 'root ::= r0 r1? | gap\ngap ::= " "*\n' + "".join(
        f"r{rule} ::= {alternatives(rule, 1)}\n" for rule in range(n_rules)
    )


@pytest.mark.parametrize("seed", range(2))
def test_random_grammars(both, seed):
    r = random.Random(seed)
    assert_same_walks(both, "llama-spm", [random_grammar(r) for _ in range(40)], 16, b"ab t()\xc3\xe2\xf0")


def test_the_same_texts_are_refused(both):
    r = random.Random(0)
    pieces = [
        '"a"',
        '""',
        "[a-]",
        "[]",
        "[^",
        "]",
        '"',
        "\\",
        "x",
        "(",
        ")",
        "|",
        " ",
        "\n",
        "\r",
        "#",
        ".",
        "-",
        "!",
        "<",
        ">",
    ]
    pieces += [
        "{2}",
        "{0}",
        "{1,",
        "{,2}",
        "}",
        "{ 2 , 1 }",
        "?",
        "<[1,2-3]>",
        "<[",
        "<s>",
        "x ::= ",
        "::=",
        '"\\x4',
        "_",
        "é",
    ]
    texts = ['x ::= "x"\nroot ::= "r" ' + "".join(r.choices(pieces, k=r.randint(1, 4))) for _ in range(3000)]
    ours, theirs = both(vocabulary("llama-spm"), *(("sampler", 0, "grammar", text) for text in texts))
    assert [text for text, a, b in zip(texts, ours[1:], theirs[1:], strict=True) if a != b] == []
    assert 100 < sum(ours) < 2900


@pytest.mark.parametrize(
    ("grammar", "patterns", "tokens", "text"),
    [
        ('"<tool>" [a-z]+ "</tool>"', ["<tool>"], [], "Sure, café.<tool>abc</tool>"),
        ('">>>get" [0-9]+', [">>>(?!all)[a-z]"], [], ">>>all is well>>>get12"),
        ('" to=" [a-z]+', ["^\\s+to$", "<\\|start\\|>assistant(\\s+to)"], [], "é to<|start|>assistant to=run"),
        ('" to=" [a-z]+', ["^\\s+to$", "<\\|start\\|>assistant(\\s+to)"], [], " to=run"),
        ('" to=" [a-z]+ "<m>" [0-9]+', ["<a>( to=(?!self<m>)[^<]*?<m>)"], [], "<a> to=self<m> so <a> to=run<m> 1"),
        ('"{" [^}]* "}"', ['^[\\s\\S]*?(x{3})?(\\{")[\\s\\S]*$'], [], 'Think\n{a} then {"k": 1}'),
        ('<|im_start|> "user" [\\n]', ["never"], [151644], "Hello<|im_start|>user\n"),
    ],
)
def test_lazy_triggers(both, grammar, patterns, tokens, text):
    make = ("sampler", 0, "lazy_grammar", f"root ::= {grammar}", len(patterns), patterns, len(tokens), tokens)
    follow = ("grammar_follow", 1, text)
    ours, theirs = both(vocabulary("qwen2"), make, "sampler_clone 0 1", follow, "sampler_reset 1", follow)
    assert ours == theirs
    counts = [count for count, _ in ours[3]]
    assert counts[0] == 151936 > counts[-1]
