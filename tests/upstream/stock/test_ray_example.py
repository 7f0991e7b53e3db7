"""examples-ray/batch.py on a local Ray, with two stock servers."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from support import CACHE, ROOT, TIMEOUT, UPSTREAM_BIN, run

COUNT = 24


def task(name, text="Count to twenty."):
    return json.dumps({"id": name, "messages": [{"role": "user", "content": text}], "max_tokens": 8})


@pytest.fixture
def command(ours, real_model, tmp_path):
    """The alias marks this test's servers."""
    program = [CACHE / "ray-venv/bin/python", ROOT / "examples-ray/batch.py", tmp_path / "tasks", tmp_path / "results"]
    server = [UPSTREAM_BIN / "llama-server", "-m", real_model("smollm2-q8_0.gguf"), "-c", 512, "-t", 1, "-a", tmp_path]
    return [str(word) for word in (*program, "--library", ours.path, "--actors", 2, "--slots", 2, "--", *server)]


def actors(mark):
    """The parents of the servers that have this alias."""
    servers = run("pgrep", "-f", f"^[^ ]*llama-server .*-a {mark}", check=False).stdout.split()
    return [int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1]) for pid in servers]


def test_every_task_is_done_once_though_an_actor_is_killed(command, tmp_path):
    lines = [task(index) for index in range(COUNT)]
    lines[5:5] = ["{not json", task(3), "", task("long", "word " * 900)]
    (tmp_path / "tasks").write_bytes(("\ufeff" + "\r\n".join(lines)).encode())
    results = tmp_path / "results"
    results.write_text('{"result_of": 0, "response": "from an earlier run"}\n{"result_of": 1, "resp')

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
        log = ""
        for line in driver.stderr:
            log += line
            if line.startswith(f"6/{COUNT} tasks,"):
                assert len(results.read_text().splitlines()) >= 6
                first, _ = actors(tmp_path)
                os.kill(first, signal.SIGKILL)
        assert driver.wait(TIMEOUT) == 1, log

    written = [json.loads(line) for line in results.read_text().splitlines()]
    assert sorted(result["result_of"] for result in written) == list(range(COUNT)), log
    assert all(result["response"]["choices"][0]["message"]["content"] for result in written[1:])
    assert "tasks:7: line 4 has the same id" in log and "tokens/s" in log
    assert "These lines have no result: 6, 7, 9" in log
    assert actors(tmp_path) == []


@pytest.mark.parametrize("ending", ["", "\n"])
def test_a_file_that_holds_no_results_is_left_alone(command, tmp_path, ending):
    for name in ("tasks", "results"):
        (tmp_path / name).write_text(task(1) + ending)
    assert "is not a file of results" in run(*command, check=False).stderr
    assert (tmp_path / "results").read_text() == task(1) + ending
