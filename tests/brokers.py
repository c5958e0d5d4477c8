"""Starting and stopping brokers around a command: what `with-broker` and `with-cluster` share."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

BINARY = os.environ.get("LEVERET") or str(Path(__file__).resolve().parents[1] / "target/release/leveret")
HOST = "127.0.0.1"
PATIENCE_SECONDS = 30
LOG_LINES = 100


class Failure(Exception):
    pass


@contextmanager
def reserved_port() -> Iterator[int]:
    """While a socket is bound but not listening, the kernel gives its port only to those who ask for it by number."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((HOST, 0))
        yield holder.getsockname()[1]


def await_greeting(broker: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while broker.poll() is None:
        with suppress(OSError), socket.create_connection((HOST, port), timeout=1) as connection:
            connection.sendall(b"AMQP\x00\x00\x09\x01")
            if connection.recv(4096):
                return
        if time.monotonic() > deadline:
            raise Failure(f"the broker did not answer within {PATIENCE_SECONDS} s")
        time.sleep(0.02)
    raise Failure(f"the broker exited with {broker.returncode} as it started")


def stop(*brokers: subprocess.Popen[bytes]) -> None:
    for broker in brokers:
        if broker.poll() is not None:
            raise Failure(f"the broker exited with {broker.returncode} while the command ran")
        broker.terminate()
    for broker in brokers:
        try:
            status = broker.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            raise Failure(f"the broker still ran {PATIENCE_SECONDS} s after SIGTERM") from None
        if status:
            raise Failure(f"the broker exited with {status} on SIGTERM")


@contextmanager
def started(home: Path, amqp: int, http: int, flags: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    """Its data directory is `home`, and its log lies beside that."""
    home.mkdir()
    with home.with_suffix(".log").open("wb") as output:
        broker = subprocess.Popen(
            [BINARY, "--amqp-listen", f"{HOST}:{amqp}", "--data-dir", home, *flags],
            env={**os.environ, "LEVERET_HTTP_LISTEN": f"{HOST}:{http}"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        try:
            yield broker
        finally:
            broker.kill()
            broker.wait()


def amqp_url(port: int) -> str:
    return f"amqp://guest:guest@{HOST}:{port}/%2F"


def call(command: list[str], amqp: int, http: int, **more: str) -> int:
    urls = {"AMQP_URL": amqp_url(amqp), "MANAGEMENT_URL": f"http://{HOST}:{http}"}
    return subprocess.call(command, env={**os.environ, **urls, **more})


def main(usage: str, run: Callable[[list[str], list[str], Path], int]) -> int:
    """`run` takes the brokers' flags, the command and a temporary folder, and gives the command's status."""
    for ending in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(ending, lambda number, _: sys.exit(128 + number))  # unwinds, so that nothing is left behind
    name, arguments = Path(sys.argv[0]).name, sys.argv[1:]
    if "--" not in arguments[:-1]:
        print(usage, file=sys.stderr)
        return 2
    divider = arguments.index("--")
    flags, command = arguments[:divider], arguments[divider + 1 :]
    with tempfile.TemporaryDirectory(prefix="leveret-") as folder:
        try:
            if status := run(flags, command, Path(folder)):
                raise Failure(f"{command[0]} exited with {status}")
        except (Failure, OSError) as error:
            for log in sorted(Path(folder).glob("*.log")):
                with log.open(errors="replace") as lines:
                    if tail := deque(lines, LOG_LINES):
                        print(f"{name}: {log.name} ends with:\n", *tail, sep="", file=sys.stderr)
            print(f"{name}: {error}", file=sys.stderr)
            return 1
    return 0
