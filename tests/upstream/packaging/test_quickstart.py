"""scripts/quickstart, downloading from a stand-in for the hub on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import ROOT, run

QUESTION = ["--temp", 0, "-n", 8, "-p", "What is the capital of France?"]


class Hub(BaseHTTPRequestHandler):
    """Serves `server.files`, with ranges. While `server.breaks_off`, a large file ends halfway."""

    def do_HEAD(self):
        file = self.server.files.get(self.path.split("?")[0])
        if not file:
            self.send_error(404)
            return b""
        size, version = file.stat().st_size, f'"{file.name}"'
        resumes = "Range" in self.headers and self.headers["If-Range"] == version
        start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-")) if resumes else 0
        self.send_response(206 if resumes else 200)
        self.send_header("ETag", version)
        self.send_header("Content-Length", size - start)
        if resumes:
            self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
        self.end_headers()
        self.server.starts.append(start)
        return file.read_bytes()[start : size // 2 if self.server.breaks_off and size > 10**7 else size]

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.starts, server.breaks_off = {}, [], False
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


@pytest.fixture
def quickstart(hub, tmp_path):
    env = {"LLAMA_RS_CACHE": tmp_path / "a cache", "HF_ENDPOINT": hub.url, "HF_TOKEN": "", "no_proxy": "127.0.0.1"}
    return lambda *arguments, **options: run(ROOT / "scripts/quickstart", *arguments, env=env, cwd=tmp_path, **options)


def test_without_arguments_it_downloads_and_quantizes_once_and_answers(quickstart, hub, real_model):
    for file in real_model("SmolLM2-135M-Instruct").iterdir():
        hub.files[f"/HuggingFaceTB/SmolLM2-135M-Instruct/resolve/main/{file.name}"] = file
    hub.breaks_off = True
    assert "run this again" in quickstart(check=False).stderr
    hub.breaks_off = False
    done = quickstart("--temp", 0)
    assert "100.0%" in done.stderr
    assert "Paris" in done.stdout
    assert "q8_0" in done.stderr
    hub.files.clear()
    again = quickstart("--chat", "--temp", 0, "-n", 8, input="What is the capital of France?\n")
    assert "Paris" in again.stdout
    assert "Quantizing" not in again.stderr


def test_a_local_path(quickstart, real_model, tmp_path):
    (tmp_path / "my model").symlink_to(real_model("smollm2-q8_0.gguf"))
    assert "Paris" in quickstart("my model", *QUESTION).stdout


@pytest.mark.parametrize("finished_with", ["smollm2-q8_0.gguf", "smollm2-q4_k_m.gguf"])
def test_a_broken_download_is_resumed_unless_the_file_changed(quickstart, hub, real_model, tmp_path, finished_with):
    path, link = "/a/b/resolve/main/m.gguf", f"{hub.url}/a/b/blob/main/m.gguf?download=true"
    hub.files[path], hub.breaks_off = real_model("smollm2-q8_0.gguf"), True
    assert quickstart(link, check=False).returncode == 1
    assert list(tmp_path.rglob("m.gguf")) == []

    hub.files[path], hub.breaks_off = real_model(finished_with), False
    assert "Paris" in quickstart(link, *QUESTION).stdout
    assert next(tmp_path.rglob("m.gguf")).read_bytes() == hub.files[path].read_bytes()
    assert (hub.starts[-1] > 0) == (finished_with == "smollm2-q8_0.gguf")


def test_the_url_of_any_shard_brings_all(quickstart, hub, upstream, real_model, tmp_path):
    upstream.tool("llama-gguf-split", "--split-max-tensors", 100, real_model("smollm2-q4_k_m.gguf"), tmp_path / "m")
    hub.files = {f"/{file.name}": file for file in tmp_path.glob("m-*.gguf")}
    assert "Paris" in quickstart(f"{hub.url}/m-00002-of-00003.gguf", *QUESTION).stdout


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("{hub}/gone.gguf", "HTTP 404"),
        ("{hub}/page.gguf", "not a GGUF file"),
        ("owner/name", "no config.json"),
        ("models/typo.gguf", "does not exist"),
    ],
)
def test_a_bad_model_is_explained(quickstart, hub, tmp_path, model, cause):
    hub.files["/page.gguf"] = ROOT / "LICENSE"
    done = quickstart(model.format(hub=hub.url), check=False)
    assert done.returncode == 1
    assert cause in done.stderr
    assert list(tmp_path.rglob("*.gguf")) == []
