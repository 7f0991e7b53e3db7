"""ggml's RPC servers on loopback. Each stands for a GPU whose memory the host cannot touch."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RpcServer:
    process: subprocess.Popen[bytes]
    endpoint: str
    log: Path


def _start(program: Sequence[object], log: Path, env: Mapping[str, str]) -> RpcServer:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with log.open("ab") as output:
        command = [str(word) for word in (*program, "--host", "127.0.0.1", "--port", port)]
        process = subprocess.Popen(command, env={**os.environ, **env}, stdout=output, stderr=output)
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return RpcServer(process, f"127.0.0.1:{port}", log)
        time.sleep(0.01)
    raise OSError(f"the RPC server ended:\n{log.read_text(errors='replace')}")


@contextmanager
def rpc_servers(
    programs: Path, logs: Path, count: int, threads: int, env: Mapping[str, str] = {}, under: Sequence[str] = ()
) -> Iterator[list[RpcServer]]:
    """`programs` is the folder with ggml-rpc-server, and `under` a command that runs it."""
    with ExitStack() as stack:
        servers = []
        for index in range(count):
            server = _start(
                [*under, programs / "ggml-rpc-server", "--threads", threads], logs / f"rpc-{index}.log", env
            )
            stack.callback(server.process.wait)
            stack.callback(server.process.kill)
            servers.append(server)
        yield servers


def client_env(servers: Sequence[RpcServer]) -> dict[str, str]:
    """What gives a stock program these servers as its GPUs."""
    return {"LLAMA_ARG_RPC": ",".join(server.endpoint for server in servers)}
