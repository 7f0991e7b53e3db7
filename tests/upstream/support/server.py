"""The stock llama-server on loopback."""

import json
import os
import re
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import openai

from support import TIMEOUT, UPSTREAM_BIN

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, process, url):
        self.url = url
        self.pid = process.pid
        http_client = openai.DefaultHttpxClient(trust_env=False)
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, http_client=http_client)

    def open(self, path, body=None):
        return DIRECT.open(self.url + path, None if body is None else json.dumps(body).encode(), TIMEOUT)

    def request(self, path, body=None):
        with self.open(path, body) as response:
            return response.read().decode()

    def post(self, path, **body):
        return json.loads(self.request(path, body))

    def chat(self, question, max_tokens=24, **options):
        messages = [{"role": "user", "content": question}]
        return self.client.chat.completions.create(
            model="any", messages=messages, temperature=0, max_tokens=max_tokens, **options
        )

    def assert_restores_a_slot(self, prompt, n_predict):
        """A saved slot, restored into another, gives the same text without reading the prompt again."""
        request = {"prompt": prompt, "n_predict": n_predict, "temperature": 0}
        first = self.post("/completion", id_slot=0, **request)
        saved = self.post("/slots/0?action=save", filename="slot.bin")
        self.post("/slots/0?action=erase")
        assert self.post("/slots/2?action=restore", filename="slot.bin")["n_restored"] == saved["n_saved"] > n_predict
        second = self.post("/completion", id_slot=2, **request)
        assert second["timings"]["prompt_n"] == 1
        assert second["content"] == first["content"]

    def mapped_files(self):
        return set(re.findall(r"/.*", Path(f"/proc/{self.pid}/maps").read_text()))

    def is_ready(self):
        try:
            return "ok" in self.request("/health")
        except urllib.error.HTTPError:
            return False


@contextmanager
def serve(library, folder, *options, program=UPSTREAM_BIN / "llama-server", env=None):
    """Port 0 lets the system choose one, which the server then logs."""
    log = folder / "server.log"
    command = [str(word) for word in (program, "--host", "127.0.0.1", "--port", 0, *options)]
    with log.open("w") as output:
        process = subprocess.Popen(command, env=os.environ | library.env | (env or {}), stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + TIMEOUT
        while True:
            text = log.read_text(errors="replace")
            assert process.poll() is None and time.monotonic() < deadline, text
            url = re.search(r"listening on (http://127\.0\.0\.1:[1-9]\d*)\s", text)
            if url and (server := Server(process, url[1])).is_ready():
                break
            time.sleep(0.1)
        assert {file for file in server.mapped_files() if "/libllama.so" in file} == {str(library.path.resolve())}
        yield server
        process.terminate()
        assert process.wait(TIMEOUT) == 0, log.read_text(errors="replace")
    finally:
        process.kill()
        process.wait()
