"""The command lines of the boards' guides, on the unchanged programs of the releases that they use."""

import json
import os
import re
import select
import shutil
import subprocess

import pytest
from browser import open_page
from known import B9222, COMPLAINT, JANUARY_2025, QUESTION
from support import TIMEOUT, Library, run
from support.server import serve


def test_9222_cli(for_9222, model):
    options = ["-m", model, "-t", 8, "--no-mmap", "-c", 15360]
    # It samples from a random seed otherwise.
    env = {"LLAMA_ARG_TOP_K": 1, "LLAMA_ARG_N_PREDICT": 16}
    done = for_9222.preloaded().tool(B9222 / "bin/llama-cli", *options, input=f"{QUESTION}\n/exit\n", env=env)
    assert "Paris" in done.stdout and not COMPLAINT.search(done.stderr)


def test_9222_bench(for_9222, model):
    options = ["-m", model, "-t", 8, "-p", 64, "-n", 64, "-mmp", 0, "-fa", 1]
    table = for_9222.preloaded().tool(B9222 / "bin/llama-bench", *options).stdout
    assert re.findall(r"(pp64|tg64) \| +\d+\.\d+ ±", table) == ["pp64", "tg64"]


def ask(page):
    page.wait_for("document.querySelector('textarea') && document.body.innerText.includes('smollm2')")
    page.evaluate("new Promise(done => requestIdleCallback(done))")
    page.evaluate("document.querySelector('textarea').focus()")
    page.call("Input.insertText", text=QUESTION)
    page.press("Enter", 13)
    page.wait_for("/Paris|Error/.test(document.body.innerText)")
    return page.evaluate("document.body.innerText")


def test_9222_server_answers_in_its_web_page(for_9222, model, tmp_path):
    options = ["-m", model, "-t", 8, "--ctx-size", 15360, "--n-gpu-layers", 0, "--batch-size", 512]
    options += ["--metrics", "--no-mmap"]
    env = {"LLAMA_ARG_TOP_K": "1", "LLAMA_ARG_N_PREDICT": "16"}
    with serve(for_9222.preloaded(), tmp_path, *options, program=B9222 / "bin/llama-server", env=env) as server:
        with open_page(server.url, tmp_path) as page:
            # The page shows its input box before it has finished starting, and drops a chat begun that early.
            if "No active conversation" in (text := ask(page)):
                page.evaluate("location.hash = '#/'")
                page.press("Escape", 27)
                page.wait_for("!document.body.innerText.includes('Error')")
                text = ask(page)
            assert "Paris" in text
        assert "Rome" in server.chat("What is the capital of Italy?").choices[0].message.content
        assert re.search(r"(?m)^llamacpp:tokens_predicted_total [1-9]", server.request("/metrics"))
    assert not COMPLAINT.search((tmp_path / "server.log").read_text())


def read_turn(chat):
    text = b""
    while not text.endswith(b"\n> "):
        assert select.select([chat.stdout], [], [], TIMEOUT)[0] and (piece := chat.stdout.read(1)), text
        text += piece
    return text.decode(errors="replace")


def test_january_2025_conversation_from_shards(for_january_2025, upstream, model, tmp_path):
    upstream.tool("llama-gguf-split", "--split-max-tensors", 100, model, tmp_path / "part")
    options = ["--dump-kv-cache", "--no-mmap", "--mlock", "--flash-attn", "--n-gpu-layers", 28]
    options += ["--cache-type-k", "q4_0", "--ctx-size", 0, "--temp", 0, "-m", tmp_path / "part-00001-of-00003.gguf"]
    library, program = for_january_2025.preloaded(), JANUARY_2025 / "bin/llama-cli"
    library.assert_answers(program)
    command = [str(word) for word in (program, *options, "-n", 64)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    # It takes the end of its input for an empty turn, and so never ends by itself.
    with subprocess.Popen(command, env=os.environ | library.env, **pipes) as chat:
        try:
            read_turn(chat)
            for country, capital in (("France", "Paris"), ("Italy", "Rome")):
                chat.stdin.write(f"Answer in one word. What is the capital of {country}?\n".encode())
                assert capital in read_turn(chat)
        finally:
            chat.kill()


def test_january_2025_batched_bench(for_january_2025, model):
    options = ["-m", model, "-c", 512, "-npp", 16, "-ntg", 4, "-npl", "1,4", "--output-format", "jsonl"]
    for shared in ([], ["-pps"]):
        done = for_january_2025.preloaded().tool(JANUARY_2025 / "bin/llama-batched-bench", *options, *shared)
        rows = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        assert [(row["pl"], row["speed_tg"] > 0) for row in rows] == [(1, True), (4, True)]


def test_january_2025_prompt_cache(for_january_2025, model, tmp_path):
    """The second run samples from the restored state without decoding anything."""
    options = ["-m", model, "-no-cnv", "-p", QUESTION, "-n", 8, "--temp", 0, "--prompt-cache", tmp_path / "cache"]
    first, second = (for_january_2025.preloaded().tool(JANUARY_2025 / "bin/llama-cli", *options) for _ in range(2))
    assert "exact match for prompt" in second.stderr and first.stdout == second.stdout


def test_swap_refuses_a_library_for_another_header(for_9222, for_january_2025, bridge, ours):
    same_soname = bridge(B9222.parent / "python-0.3.34/include", "-DLLAMA_SONAME=libllama.so.0")
    for library, reason in [
        (same_soname.library, "llama_context_default_params() returns"),
        (for_january_2025.library, "imported by llama-batched-bench"),
        (ours.path, "the SONAME is libllama.so.0 in the stock library and libllama.so.1"),
    ]:
        done = for_9222.swap("check", library, "--program", B9222 / "bin/llama-server", check=False)
        assert done.returncode == 1 and "refused" in done.stderr and reason in done.stderr
    for_9222.swap("check", for_9222.library, "--program", B9222 / "bin/llama-server")


def test_swap_for_good(for_january_2025, model, tmp_path):
    folder = shutil.copytree(JANUARY_2025 / "bin", tmp_path / "bin")
    for_january_2025.swap("install", for_january_2025.library, env={"PATH": folder})
    swapped = Library(folder / "libllama.so", None, preloaded=False)
    done = swapped.tool(folder / "llama-cli", "-m", model, "-no-cnv", "-p", "Hello", "-n", 1)
    assert "libllama-rs" in done.stderr
    for_january_2025.swap("undo", env={"PATH": folder})
    run("diff", "-r", folder, JANUARY_2025 / "bin")


@pytest.mark.parametrize("program", [B9222 / "bin/llama-server", JANUARY_2025 / "bin/llama-cli"])
def test_the_default_build_says_that_the_release_differs(ours, model, program):
    done = run(program, "-m", model, env=ours.env, check=False)
    assert done.returncode == 127 and "differs" in done.stderr and "LLAMA_ABI_HEADERS" in done.stderr
