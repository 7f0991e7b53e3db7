"""The same seed and logits give upstream's candidates, in the same order and to the last bit."""

import random

import pytest
from support import UPSTREAM_SOURCE

VOCAB = ("model", UPSTREAM_SOURCE / "models/ggml-vocab-llama-spm.gguf", {"vocab_only": 1})
# Each is a number of tokens and a grain that makes ties. The sizes lie on both sides of where methods change.
SHAPES = [(1, 0), (2, 0), (17, 1), (128, 0.5), (129, 0), (1025, 0.25), (5000, 0), (5000, 2), (32000, 0.125)]

FILTERS = {
    "top_k": lambda r: [r.choice([-1, 0, 1, 2, 40, 128, 129, 1000, 10**6])],
    "top_p": lambda r: [r.choice([0, 0.3, 0.9, 0.99, 0.9999, 1]), r.choice([0, 1, 5, 300])],
    "min_p": lambda r: [r.choice([0, 1e-4, 0.05, 0.5, 1, 2]), r.choice([0, 1, 5, 300])],
    "typical": lambda r: [r.choice([0, 0.2, 0.95, 1]), r.choice([0, 1, 30])],
    "temp": lambda r: [r.choice([-1, 0, 0.3, 0.8, 1, 5])],
    "temp_ext": lambda r: [r.choice([0, 0.8, 1, 2]), r.choice([0, 0.5, 1.5]), r.choice([0.5, 1, 2])],
    "xtc": lambda r: [r.choice([0, 0.5, 1]), r.choice([0.001, 0.1, 0.6]), r.choice([0, 1, 20]), r.getrandbits(31)],
    "top_n_sigma": lambda r: [r.choice([-1, 0.5, 1, 3])],
    "penalties": lambda r: [
        32000,
        r.choice([-1, 0, 3, 64]),
        r.choice([0.8, 1, 1.3]),
        r.choice([0, 0.4]),
        r.choice([-1, 0, 0.7]),
    ],
    "dry": lambda r: [
        *(r.choice(values) for values in ([0, 0.8, 3], [0.5, 1, 1.75, 1e20], [0, 1, 2], [0, 5, 200])),
        *r.choice([[0], [4, "\n", ":", '"', "*"], [3, "ing the", "", "\n\n"]]),
    ],
    "logit_bias": lambda r: [
        32000,
        4,
        *(x for _ in range(4) for x in (r.choice([-5, 0, 1, 13, 99, 10**6]), r.uniform(-4, 4))),
    ],
}
CHOOSERS = {
    "greedy": lambda r: [],
    "dist": lambda r: [r.getrandbits(31)],
    "mirostat": lambda r: [
        32000,
        r.getrandbits(31),
        r.choice([1, 5, 10]),
        r.choice([0.1, 1]),
        r.choice([0, 1, 2, 100]),
    ],
    "mirostat_v2": lambda r: [r.getrandbits(31), r.choice([1, 5, 10]), r.choice([0.1, 1])],
    "adaptive_p": lambda r: [r.choice([-1, 0, 0.3, 0.9, 2]), r.choice([0, 0.9, 1]), r.getrandbits(31)],
}


def make(r, kind):
    return [kind, (FILTERS | CHOOSERS)[kind](r)]


def chain(*members):
    return ["chain", len(members), *members]


def random_chain(r):
    # Upstream is wrong about a bias after a sort, and about typical sampling once a token is impossible.
    first = {"logit_bias": 0, "typical": 1}
    kinds = sorted(r.sample(sorted(FILTERS), r.randint(0, 5)), key=lambda kind: first.get(kind, 2))
    members = [make(r, kind) for kind in kinds]
    if r.random() < 0.2:
        members.insert(0, ["reverser"])
    if len(members) > 2 and r.random() < 0.2:
        members[1:3] = [chain(*members[1:3])]
    return chain(*members, make(r, r.choice(sorted(CHOOSERS))))


def assert_same(both, commands):
    ours, theirs = both(*commands)
    for index, command in enumerate(commands):
        made = [earlier for earlier in commands[: index + 1] if earlier[0] == "sampler"][-1:]
        assert ours[index] == theirs[index], f"{command} after {made}"
    return ours


@pytest.mark.parametrize("kind", [*FILTERS, *CHOOSERS])
def test_each_sampler(both, kind):
    r = random.Random(kind)
    commands = [VOCAB]
    for shape in SHAPES * 3:
        sampler = make(r, kind)
        commands += [
            ("sampler", 0, sampler),
            ("sampler_info", 0),
            ("sampler_accept", 0, r.choices([0, 1, 13, 292, 278], k=40)),
        ]
        commands += [("sampler_run", 0, r.getrandbits(31), *shape, 3 if shape[0] > 2000 else 12)]
    assert_same(both, commands)


@pytest.mark.parametrize("seed", range(3))
def test_random_chains_with_clone_copy_and_reset(both, seed):
    r = random.Random(seed)
    commands = [VOCAB]
    for _ in range(50):
        shape = r.choice(SHAPES[:-1])

        def run(slot, shape=shape):
            return ("sampler_run", slot, r.getrandbits(31), *shape, 8)

        commands += [("sampler", 0, random_chain(r)), run(0), "sampler_clone 0 1", run(0), run(1), "sampler_info 1"]
        commands += ["sampler_copy 0 1", run(1), "sampler_info 1", "sampler_reset 0", run(0), "sampler_info 0"]
    assert_same(both, commands)


def test_infill(both):
    r = random.Random(0)
    # End of text, and words that start alike: " t", " th", " the", " there", " a", " an", " and".
    favoured = [2, 260, 266, 278, 727, 263, 385, 322]
    commands = [VOCAB]
    for _ in range(30):
        biases = [
            "logit_bias",
            32000,
            len(favoured),
            [[token, r.uniform(4, 12) - 6 * (token == 2)] for token in favoured],
        ]
        commands += [("sampler", 0, chain(biases, ["top_k", r.choice([3, 40, 150])], ["infill"], ["greedy"]))]
        commands += [("sampler_run", 0, r.getrandbits(31), 1000, 0, 6)]
    answers = assert_same(both, commands)
    chosen = {step[0] for run in answers[2::2] for step in run}
    assert 2 in chosen and len(chosen) > 4


def test_sampling_from_a_context(both, real_model):
    r = random.Random(0)
    commands = [
        ("model", real_model("smollm2-q8_0.gguf")),
        "context n_ctx=64 n_threads=1 n_threads_batch=1",
        "decode 1",
    ]
    grammar = ["grammar", 'root ::= ([a-z ]{1,9} ",")+ .*']
    samplers = [random_chain(r) for _ in range(60)] + [make(r, kind) for kind in CHOOSERS]
    samplers += [chain(["greedy"], ["dist", 1]), chain(grammar, ["top_k", 40], ["dist", 1]), chain(grammar, ["greedy"])]
    for sampler in samplers:
        commands += [
            ("set_logits", -1, r.getrandbits(31), r.choice([0, 0.25])),
            ("sampler", 0, sampler),
            "sample 0 -1 4",
        ]
    assert_same(both, commands)


def test_sampling_that_cannot_work_names_the_cause(ours, real_model):
    answers = ours.script(
        ("model", real_model("smollm2-q8_0.gguf")),
        "context n_ctx=64 n_threads=1 n_threads_batch=1",
        "decode 1 2",
        ("sampler", 0, chain(["top_k", 5])),
        ("sampler", 1, chain(["dist", 1])),
        *("sample 0 -1 1", "last_error", "sample 1 0 1", "last_error", "sampler_info 1", "sample 1 -1 1"),
    )
    unchosen, why_unchosen, no_row, why_no_row, (_, _, accepted, _), token = answers[5:]
    assert (unchosen, no_row, accepted) == (-1, -1, 0) and token >= 0
    assert "chose no token" in why_unchosen and "logits" in why_no_row
