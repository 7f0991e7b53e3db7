"""The stock programs reuse prompts on models whose memory upstream cannot roll back."""

import random

import pytest
from support.cases import MEMORY_KINDS
from support.programs import with_vocabulary
from support.server import serve

PROMPT = [300 + index * 7 % 101 for index in range(700)]
OPTIONS = ["-c", 4096, "-ub", 64, "-t", 1, "--no-warmup", "--no-jinja", "--chat-template", "chatml"]


@pytest.fixture(scope="module", params=["delta net", "convolution", "mamba2", "swa"])
def path(request, tmp_path_factory):
    """The server needs a tokenizer."""
    return with_vocabulary(tmp_path_factory.mktemp("reuse"), MEMORY_KINDS[request.param], "llama-spm")


def complete(server, prompt, **options):
    """The tokens with their exact probabilities, and how many of the prompt's were computed."""
    answer = server.post(
        "/completion", prompt=prompt, n_predict=6, temperature=0, n_probs=1, ignore_eos=True, **options
    )
    tokens = [(token["id"], token["logprob"]) for token in answer["completion_probabilities"]]
    return tokens, answer["timings"]["prompt_n"]


def test_later_turns_reuse_the_prompt_and_answer_as_if_they_did_not(ours, path, tmp_path):
    turns = [PROMPT, PROMPT, [*PROMPT[:-4], *range(500, 530)], [*PROMPT[:-30], 600, 601]]
    with serve(ours, tmp_path, "-m", path, "--parallel", 1, *OPTIONS) as server:
        answers = [complete(server, prompt) for prompt in turns]
        assert [tokens for tokens, _ in answers] == [complete(server, it, cache_prompt=False)[0] for it in turns]
    assert answers[0][1] == len(PROMPT)
    assert all(computed < 100 for _, computed in answers[1:])


def test_a_chat_comes_back_from_the_prompt_cache_and_from_a_file(ours, path, tmp_path):
    second_turn = [*PROMPT[:-4], *range(500, 510)]
    with serve(ours, tmp_path, "-m", path, "--parallel", 1, "--slot-save-path", tmp_path, *OPTIONS) as server:
        expected, _ = complete(server, second_turn)
        complete(server, PROMPT, cache_prompt=False)
        server.post("/slots/0?action=save", filename="slot.bin")
        complete(server, list(range(1000, 1040)))
        from_cache = complete(server, second_turn)
        server.post("/slots/0?action=erase")
        server.post("/slots/0?action=restore", filename="slot.bin")
        from_file = complete(server, second_turn)
    assert from_cache[0] == from_file[0] == expected
    assert max(from_cache[1], from_file[1]) < 100


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    """With the window of the smaller Gemma 3 models."""
    shape = MEMORY_KINDS["swa"].but({"attention.sliding_window": 512})
    return with_vocabulary(tmp_path_factory.mktemp("gemma"), shape, "llama-spm")


def serve_with_defaults(ours, path, folder, *options):
    return serve(ours, folder, "-m", path, "-c", 8192, "--no-jinja", "--chat-template", "chatml", *options)


def fresh(count, seed):
    return random.Random(seed).choices(range(300, 900), k=count)


@pytest.mark.parametrize("length", [1664, 3000])
def test_a_window_reuses_a_prefix_that_it_has_long_left(ours, gemma, tmp_path, length):
    prompts = [[1, *fresh(469, 0), 1000 + index, *fresh(length - 471, index)] for index in range(1, 4)]
    with serve_with_defaults(ours, gemma, tmp_path) as server:
        answers = [complete(server, prompt) for prompt in prompts[:2]]
        # The slot goes to the server's cache in RAM, which gives back a prompt if it shares a quarter of it.
        if length < 4 * 470:
            complete(server, fresh(30, 9))
        answers.append(complete(server, prompts[2]))
        assert answers[2][0] == complete(server, prompts[2], cache_prompt=False)[0]
    assert [computed for _, computed in answers] == [length, length - 470, length - 470]


@pytest.mark.parametrize("stem", [600, 1700])
def test_clients_take_turns_with_endings_of_one_prompt(ours, gemma, tmp_path, stem):
    """The server then restores checkpoints that it took just after restoring others."""
    prompts = [[1, *fresh(stem + 40, 0)[: stem + more], *fresh(3, seed)] for seed, more in enumerate([0, 40, 0, 0], 1)]
    with serve_with_defaults(ours, gemma, tmp_path, "--slot-save-path", tmp_path, "-np", 1) as server:
        expected = [complete(server, prompt, cache_prompt=False)[0] for prompt in prompts]
        for through_a_file in (False, True):
            for prompt, tokens in zip(prompts, expected, strict=True):
                found, computed = complete(server, prompt)
                assert found == tokens and computed < 600
                server.post("/slots/0?action=save", filename="slot.bin")
                complete(server, fresh(30, 9))
                if through_a_file:
                    server.post("/slots/0?action=restore", filename="slot.bin")


def test_a_session_file_serves_a_prompt_that_begins_alike(ours, path, tmp_path):
    def run(prompt, *options):
        fixed = ["-c", 1024, "-ub", 16, "-t", 1, "-n", 6, "--temp", 0, "-no-cnv", "--no-warmup"]
        return ours.tool("llama-completion", "-m", path, "-p", prompt, *fixed, *options)

    common, session = "one two three " * 20, ["--prompt-cache", tmp_path / "session"]
    run(common + "four " * 60, *session)
    reused = run(common + "five six", *session)
    assert "session file matches 6" in reused.stderr
    assert "unable to reuse" not in reused.stderr
    assert reused.stdout == run(common + "five six").stdout
