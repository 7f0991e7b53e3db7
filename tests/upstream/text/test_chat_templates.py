"""The built-in chat templates, and their detection in Jinja source, against upstream's."""

import ast
import random
import re

from support import UPSTREAM_SOURCE

ROLES = [*["system", "user", "assistant"] * 4, "tool", "function", "model", "assistant_tool_call", "élan"]
CONTENTS = ["Hello", " \tspaced out\x0b\n", "", " ", "{role} {{x}} %s", "多行\n文本", b"\xff"]
EVERY_ROLE = [word for role in dict.fromkeys(ROLES) for word in (role, f" from {role} ")] + ["user", "last"]


def assert_same(both, commands):
    ours, theirs = both(*commands)
    for command, our, their in zip(commands, ours, theirs, strict=True):
        assert our == their, command
    return ours


def test_every_template(both):
    (names,) = assert_same(both, ["chat_names"])
    rng = random.Random(1)

    def random_chat():
        return [word for _ in range(rng.randrange(6)) for word in (rng.choice(ROLES), rng.choice(CONTENTS))]

    unnamed = "<|endofuserprompt|>"
    commands = [
        ("chat", name, rng.randrange(2), rng.choice([0, 20, 600, 600, 600]), random_chat())
        for name in [*names, unnamed]
        for _ in range(60)
    ]
    assert min(length for length, _ in assert_same(both, commands)) >= 0


def test_detection_in_real_templates(both):
    sources = [path.read_bytes() for path in sorted((UPSTREAM_SOURCE / "models/templates").glob("*.jinja"))]
    assert len(sources) > 30
    assert_same(both, [("chat", source, 1, 1000, EVERY_ROLE) for source in sources])


def test_detection_by_mixed_markers(both):
    source = (UPSTREAM_SOURCE / "src/llama-chat.cpp").read_text()
    markers = [ast.literal_eval(text) for text in re.findall(r'tmpl_contains\((?:LU8\()?("(?:\\.|[^"\\])*")', source)]
    assert len(markers) > 50
    rng = random.Random(2)
    # Markers that decide together stand near each other.
    nearby = [markers[start : start + 7] for start in range(len(markers))]
    mixes = [
        rng.sample(group, rng.randint(0, len(group))) + rng.sample(markers, rng.randrange(2)) for group in nearby * 20
    ]
    sources = ["mistral-x", "", *map("~".join, mixes)]
    assert_same(both, [("chat", source, 1, 1000, EVERY_ROLE) for source in sources])
