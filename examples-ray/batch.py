#!/usr/bin/env python3
"""Runs a JSONL file of chat tasks on Ray Data, with one actor for each llama-server.

A task is a line with an "id" and the fields of a chat completion request: {"id": 1, "messages": [...]}.
Each result is added to RESULTS as it comes. A second run does only the tasks that are not there yet.
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
import ray

Row = dict[str, Any]


class Server:
    """A llama-server on loopback that ends with this actor."""

    def __init__(self, command: list[str], library: str, slots: int) -> None:
        self.threads, self.log = ThreadPoolExecutor(slots), tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        command = ["setpriv", "--pdeathsig", "KILL", *command, "-np", str(slots), "--host", "127.0.0.1", "--port", "0"]
        process = subprocess.Popen(command, env=os.environ | {"LD_PRELOAD": library}, stdout=self.log, stderr=self.log)
        while process.poll() is None:
            log = Path(self.log.name).read_text(errors="replace")
            if address := re.search(r"listening on http://127\.0\.0\.1:([1-9]\d*)\s", log):
                self.port = int(address[1])
                if "libllama-rs" not in log:
                    raise RuntimeError(f"llama-server does not run on {library}:\n{log[-2000:]}")
                if self.request("GET", "/health")[0] == 200:
                    return
            time.sleep(0.2)
        raise RuntimeError(f"llama-server has ended:\n{Path(self.log.name).read_text(errors='replace')[-2000:]}")

    def request(self, method: str, path: str, body: str | None = None) -> tuple[int, str]:
        connection = HTTPConnection("127.0.0.1", self.port)
        connection.request(method, path, body, {"Connection": "close"})
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    async def __call__(self, task: Row) -> Row:
        chat = self.threads.submit(self.request, "POST", "/v1/chat/completions", task["request"])
        try:
            status, response = await asyncio.wrap_future(chat)
        except (OSError, HTTPException):
            os._exit(1)  # The server is gone. Ray starts another actor, and runs its tasks again.
        return {"line": task["line"], "id": task["id"], "status": status, "response": response}


def finished_ids(results: Path) -> set[str]:
    """Drops a last line that a crash has cut short."""
    with results.open("a+b") as file:
        file.seek(0)
        lines = file.readlines()
        cut = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
        try:
            ids = {json.dumps(json.loads(line)["result_of"]) for line in lines}
        except (ValueError, LookupError, TypeError):
            sys.exit(f"{results} is not a file of results")
        if not cut.startswith(b'{"result_of": '[: len(cut)]):
            sys.exit(f"{results} is not a file of results")
        file.truncate(file.tell() - len(cut))
    return ids


def read_tasks(path: Path, failures: list[int]) -> Iterator[Row]:
    first_lines: dict[str, int] = {}
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            if not line.strip():
                continue
            task = json.loads(line)
            if not isinstance(task, dict) or not isinstance(task.get("id"), str | int) or "messages" not in task:
                raise ValueError('a task needs an "id" and "messages"')
            if first_lines.setdefault(name := json.dumps(task.pop("id")), number) != number:
                raise ValueError(f"line {first_lines[name]} has the same id")
            yield {"line": number, "id": name, "request": json.dumps(task | {"stream": False})}
        except ValueError as error:
            print(f"{path}:{number}: {error}", file=sys.stderr)
            failures.append(number)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("server", nargs="+", help="after --, the llama-server command, as every machine can run it")
    parser.add_argument("--library", required=True, type=os.path.abspath, help="libllama.so, on every machine")
    parser.add_argument("--address", default="local", help="of a Ray cluster (default: a new Ray on this machine)")
    parser.add_argument("--actors", type=int, default=1, help="servers (default: 1)")
    parser.add_argument("--gpus", type=float, default=0, help="for each server (default: Ray assigns none)")
    parser.add_argument("--slots", type=int, default=16, help="tasks that each server has at once (default: 16)")
    return parser.parse_intermixed_args()


def run(tasks: list[Row], options: argparse.Namespace) -> Iterator[Row]:
    if options.address == "local":
        ray.init("local", include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")
    else:
        ray.init(options.address, log_to_driver=False)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    answers = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map(
        Server,
        fn_constructor_args=(options.server, options.library, options.slots),
        compute=ray.data.ActorPoolStrategy(size=options.actors, max_tasks_in_flight_per_actor=options.slots),
        num_cpus=0,
        num_gpus=options.gpus,
        max_concurrency=options.slots,
        max_task_retries=3,
    )
    for block in answers.iter_batches(batch_size=None, prefetch_batches=0, batch_format="pyarrow"):
        yield from block.to_pylist()


def main() -> int:
    options, failures = parse_arguments(), list[int]()
    tasks, finished = list(read_tasks(options.tasks, failures)), finished_ids(options.results)
    open_tasks = [task for task in tasks if task["id"] not in finished]
    done, tokens, start = len(tasks) - len(open_tasks), 0, time.monotonic()
    print(f"{done}/{len(tasks)} tasks are done already", file=sys.stderr)
    with options.results.open("a") as results:
        for answer in run(open_tasks, options) if open_tasks else []:
            if answer["status"] != 200:
                print(f"{options.tasks}:{answer['line']}: {answer['response']}", file=sys.stderr)
                failures.append(answer["line"])
                continue
            response = json.loads(answer["response"])
            print(json.dumps({"result_of": json.loads(answer["id"]), "response": response}), file=results, flush=True)
            done, tokens = done + 1, tokens + response["usage"]["completion_tokens"]
            print(f"{done}/{len(tasks)} tasks, {tokens / (time.monotonic() - start):.1f} tokens/s", file=sys.stderr)
    if failures:
        print(f"These lines have no result: {', '.join(map(str, sorted(failures)))}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
