"""The stock llama-server over thousands of requests on loopback, a fifth of them cancelled."""

import http.client
import json
import random
import re
import string
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from support import TIMEOUT
from support.programs import tiny_model
from support.server import serve

pytestmark = pytest.mark.slow

WARM_UP, REQUESTS, ROUND = 2000, 10_000, 1000


def ask(server, seed):
    """Prompts share their starts, so the server reuses, cuts and replaces what its slots hold."""
    rng = random.Random(seed)
    prompt = rng.choice(["one ", "two ", "three "]) * 3 + "".join(
        rng.choices(string.ascii_letters, k=rng.randrange(12))
    )
    body = {"prompt": prompt, "n_predict": 2, "seed": seed, "ignore_eos": True}
    cancelled, too_long = seed % 5 == 0, seed % 50 == 1
    if cancelled:
        body |= {"stream": True, "n_predict": 40}
    elif too_long:
        body["prompt"] = "x" * 600
    elif seed % 5 == 2:
        body |= {"grammar": f'root ::= [a-z]{{{rng.randint(3, 99)}}} "{seed}"', "ignore_eos": False}
    with closing(http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=TIMEOUT)) as connection:
        connection.request("POST", "/completion", json.dumps(body))
        with connection.getresponse() as response:
            assert response.status == (400 if too_long else 200), response.read()
            assert response.readline() if cancelled else response.read()


def converse(server, seed):
    """One of a few documents, cut anywhere and ended anew. Returns how many tokens were reused."""
    rng, cancelled = random.Random(seed), seed % 5 == 0
    document = random.Random(rng.randrange(6)).choices(range(5, 90), k=1500)
    length = rng.choice([30, 600, 1200, 1500]) - rng.choice([0, 0, 1, 5, rng.randrange(30)])
    body = {"prompt": document[:length] + rng.choices(range(5, 90), k=rng.randrange(8)), "ignore_eos": True}
    body |= {"n_predict": rng.choice([1, 4, 40]), "temperature": 0, "n_probs": 1}
    if cancelled:
        with server.open("/completion", body | {"stream": True}) as response:
            assert response.readline().startswith(b'data: {"index"')
        return 0
    answer = server.post("/completion", **body)
    if seed % 7 == 0:
        anew = server.post("/completion", **body, cache_prompt=False)
        assert answer["completion_probabilities"] == anew["completion_probabilities"], seed
    return answer["timings"]["cache_n"]


@pytest.mark.parametrize("kind", ["swa", "hybrid"])
@pytest.mark.parametrize("options", [[], ["-np", 2, "-ub", 32]], ids=["defaults", "separate caches"])
def test_no_request_fails_with_checkpoints_and_the_cache_in_ram(ours, tmp_path, kind, options):
    model = tiny_model(tmp_path, kind)
    with serve(ours, tmp_path, "-m", model, "-c", 8192, "-t", 1, "-lv", 4, *options) as server:
        with ThreadPoolExecutor(3) as clients:
            reused = list(clients.map(lambda seed: converse(server, seed), range(ROUND)))
        log = (tmp_path / "server.log").read_text(errors="replace")
    print(f"{sum(count > 0 for count in reused)} of {ROUND} requests reused {sum(reused)} tokens")
    assert "found better prompt" in log and " E libllama-rs" not in log
    assert kind != "swa" or "created context checkpoint" in log


def resident_kib(server):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1])


def test_memory_stays_flat(ours, tmp_path):
    # The server's own cache of prompts would grow to 8 GiB.
    options = ["-m", tiny_model(tmp_path), "-c", 1024, "-np", 2, "-t", 1, "--cache-ram", 1, "--threads-http", 4]
    with serve(ours, tmp_path, *options) as server, ThreadPoolExecutor(2) as clients:
        sizes = []
        for start in range(0, WARM_UP + REQUESTS, ROUND):
            list(clients.map(lambda seed: ask(server, seed), range(start, start + ROUND)))
            sizes.append(resident_kib(server))
        print(f"resident KiB after each {ROUND} requests: {sizes}")
        assert "cancel task" in (tmp_path / "server.log").read_text(errors="replace")
    # A hundred bytes a request.
    assert sizes[-1] - sizes[WARM_UP // ROUND - 1] < 1000
