"""Holds seeded random AMQP conversations with two brokers at once, and prints where their answers first differ.

    python3 tests/conformance/differ.py PORT OTHER_PORT [FIRST_SEED [SEEDS]]

Both listen on 127.0.0.1 for guest/guest. Reply texts are not compared, nor the order of answers to one request.
Most queues of a conversation have one type. It steers clear of the commonest differences in docs/compatibility.md.
"""

import random
import select
import socket
import struct
import sys
import time
import uuid
from collections.abc import Iterator
from typing import Any

from amqpkit import codec

STEPS = 60
CLIENTS = 2
CHANNELS = (1, 2)
SETTLE_SECONDS = 0.01
PATIENCE_SECONDS = 1.0
UNANSWERED = {"basic.publish", "basic.ack", "basic.nack", "basic.reject"}
QUEUE_TYPES = ["classic", "classic", "classic", "quorum", "quorum", "stream"]
QUEUE_ARGUMENTS: list[dict[str, object]] = [
    {"x-max-length": 0},
    {"x-max-length": 2},
    {"x-max-length": -1},
    {"x-max-length-bytes": 5},
    {"x-message-ttl": 0},
    {"x-message-ttl": "1"},
    {"x-max-priority": 3},
    {"x-expires": 0},
    {"x-queue-type": "classic"},
]
CLASSIC_ARGUMENTS: list[dict[str, object]] = [
    {"x-max-length": 1, "x-overflow": "reject-publish"},
    {"x-max-length": 1, "x-overflow": "reject-publish-dlx"},
    {"x-single-active-consumer": True},
]
UNCOMPARED_COUNTS = {"classic": (), "quorum": ("consumers",), "stream": ("messages",)}

Request = tuple[str, dict[str, Any], dict[str, Any] | None]


class Client:
    """One connection, and what it has heard since it was last asked."""

    def __init__(self, port: int, queue_type: str = "classic") -> None:
        self.ignored = ("text", "_", "multiple", *UNCOMPARED_COUNTS[queue_type])
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.buffer, self.closed = b"", False
        self.heard: list[tuple[int, str, dict[str, Any]]] = []
        self.socket.sendall(codec.PROTOCOL_HEADER)
        self.listen(PATIENCE_SECONDS)
        capabilities = {"capabilities": {"consumer_cancel_notify": True}}
        self.call(0, "connection.start-ok", mechanism="PLAIN", response="\0guest\0guest", properties=capabilities)
        self.send(0, "connection.tune-ok", channel_max=10, frame_max=8192)
        self.call(0, "connection.open", vhost="/")
        for channel in CHANNELS:
            self.call(channel, "channel.open")
        self.heard.clear()

    def send(self, channel: int, name: str, /, **values: object) -> None:
        self.socket.sendall(codec.method_frame(channel, name, **values))

    def call(self, channel: int, name: str, /, **values: object) -> None:
        self.send(channel, name, **values)
        self.listen(10 * PATIENCE_SECONDS)

    def listen(self, seconds: float) -> None:
        while not self.closed and select.select([self.socket], [], [], seconds)[0]:
            data = self.socket.recv(1 << 16)
            self.buffer, self.closed, seconds = self.buffer + data, not data, 0
            while len(self.buffer) >= 8 and len(self.buffer) >= 8 + struct.unpack_from(">I", self.buffer, 3)[0]:
                kind, channel, size = struct.unpack_from(">BHI", self.buffer)
                payload, self.buffer = self.buffer[7 : 7 + size], self.buffer[8 + size :]
                self.note(kind, channel, payload)

    def note(self, kind: int, channel: int, payload: bytes) -> None:
        if kind == codec.METHOD:
            values = vars(codec.decode_method(payload))
            name = values.pop("name")
            self.heard.append((channel, name, {k: v for k, v in values.items() if k not in self.ignored}))
            self.closed |= name == "connection.close"
            if name == "channel.close":
                self.send(channel, "channel.close-ok")
            if name in ("channel.close", "channel.close-ok"):
                self.send(channel, "channel.open")
        elif kind == codec.HEADER and self.heard:
            properties = codec.decode_header(payload)[1]
            for death in properties.get("headers", {}).get("x-death", []):
                death.pop("time", None)
            if self.heard[-1][1] == "basic.return":  # RabbitMQ hides a publisher's own BCC header from it
                properties.get("headers", {}).pop("BCC", None)
            self.heard[-1][2].update(properties)

    def transcript(self) -> list[object]:
        return [plain(entry) for entry in sorted(self.heard, key=lambda entry: entry[:2])]


def plain(value: object) -> object:
    if isinstance(value, dict):
        return {key: plain(value[key]) for key in sorted(value)}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def requests(rng: random.Random, prefix: str, queue_type: str) -> Iterator[Request]:
    def chance(odds: float) -> bool:
        return rng.random() < odds

    def queue() -> str:
        return "" if chance(0.03) else prefix + rng.choice("ab")

    def exchange() -> str:
        return rng.choice(["", "amq.direct"]) if chance(0.08) else prefix + rng.choice("xy")

    def key() -> str:
        return rng.choice([prefix + "a", prefix + "b", prefix + "a", prefix + ".k", prefix + ".*", prefix + ".#"])

    def declare_queue(name: str) -> Request:
        choices = QUEUE_ARGUMENTS + CLASSIC_ARGUMENTS if queue_type == "classic" else QUEUE_ARGUMENTS
        args = dict(rng.choice(choices)) if chance(0.5) else {}
        if chance(0.05 if queue_type == "stream" else 0.4):
            args |= {"x-dead-letter-exchange": exchange()} | (
                {"x-dead-letter-routing-key": key()} if chance(0.5) else {}
            )
        flags = {"durable": chance(0.2), "exclusive": chance(0.1), "auto_delete": chance(0.15)}
        if queue_type != "classic" and chance(0.8):
            args, flags = {"x-queue-type": queue_type} | args, flags if chance(0.1) else {"durable": True}
        if args.get("x-queue-type") == "quorum" and chance(0.3):
            args["x-delivery-limit"] = rng.randrange(3)
        return "queue.declare", {"queue": name, "args": args, **flags}, None

    def declare_exchange(name: str) -> Request:
        kind = rng.choice(["direct", "fanout", "topic", "headers"])
        args = {"alternate-exchange": exchange()} if chance(0.2) else {}
        flags = {"auto_delete": chance(0.15), "internal": chance(0.05), "passive": chance(0.05)}
        return "exchange.declare", {"exchange": name, "type": kind, "args": args, **flags}, None

    def publish() -> Request:
        properties = {
            "message_id": str(rng.getrandbits(24)),
            "priority": rng.randrange(5) if chance(0.3) else None,
            "expiration": rng.choice(["0", "600000", "-1", ""]) if chance(0.1) else None,
            "headers": rng.choice([{"k": 1}, {"CC": [key()]}, {"BCC": [key()]}, {}]) if chance(0.3) else None,
        }
        values = {"exchange": "" if chance(0.6) else exchange(), "key": key(), "mandatory": chance(0.3)}
        if values["exchange"] and properties["expiration"] in ("-1", ""):  # of two faults, either may be named
            properties["expiration"] = None
        return "basic.publish", values, properties

    yield from (declare_queue(prefix + name) for name in "ab")
    yield from (declare_exchange(prefix + name) for name in "xy")
    while True:
        args = rng.choice([{"k": 1}, {"x-match": "any"}, {"x-match": "some"}]) if chance(0.15) else {}
        binding = {"queue": queue(), "exchange": exchange(), "key": key(), "args": args}
        link = {"destination": exchange(), "source": exchange(), "key": key()}
        settle = {"tag": rng.choice([0, 1, 1, 1, 2, 2, 3])}
        consume = {"queue": queue(), "consumer": "c", "no_ack": chance(0.2), "exclusive": chance(0.1)}
        conditions = {} if queue_type == "quorum" else {"if_unused": chance(0.5), "if_empty": chance(0.5)}
        weighted: list[tuple[float, Request]] = [
            (14, publish()),
            (1, declare_queue(prefix + rng.choice("ab"))),
            (1, declare_exchange(exchange())),
            (3, ("queue.declare", {"queue": prefix + rng.choice("ab"), "passive": True}, None)),
            (3, ("queue.bind", binding, None)),
            (1, ("queue.unbind", binding, None)),
            (1, ("exchange.bind", link, None)),
            (0.5, ("exchange.unbind", link, None)),
            (0.3, ("exchange.delete", {"exchange": prefix + rng.choice("xy"), "if_unused": chance(0.5)}, None)),
            (0.5, ("queue.delete", {"queue": queue(), **conditions}, None)),
            (0.5, ("queue.purge", {"queue": queue()}, None)),
            (4, ("basic.get", {"queue": queue(), "no_ack": chance(0.3)}, None)),
            (1.5, ("basic.consume", consume, None)),
            (1, ("basic.cancel", {"consumer": "c"}, None)),
            (1, ("basic.qos", {"count": rng.randrange(3), "shared": chance(0.2)}, None)),
            (1.5, ("basic.ack", settle | {"multiple": chance(0.5)}, None)),
            (1.5, ("basic.nack", settle | {"multiple": chance(0.5), "requeue": chance(0.5)}, None)),
            (1, ("basic.reject", settle | {"requeue": chance(0.5)}, None)),
            (0.5, ("basic.recover", {"requeue": True}, None)),
            (0.5, ("confirm.select", {}, None)),
            (0.3, ("tx.select", {}, None)),
            (0.6, (rng.choice(["tx.commit", "tx.commit", "tx.rollback"]), {}, None)),
            (0.5, ("channel.close", {"code": 200}, None)),
        ]
        yield rng.choices([request for _, request in weighted], [weight for weight, _ in weighted])[0]


def agree(brokers: list[list[Client]]) -> bool:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        time.sleep(SETTLE_SECONDS)
        before = [[len(client.heard) for client in clients] for clients in brokers]
        for client in sum(brokers, []):
            client.listen(0)
        first, second = ([client.transcript() for client in clients] for clients in brokers)
        if first == second and before == [[len(client.heard) for client in clients] for clients in brokers]:
            return True
        if time.monotonic() > deadline:
            return False


def converse(seed: int, ports: list[int]) -> bool:
    rng, prefix, story = random.Random(seed), uuid.uuid4().hex[:6], []
    queue_type = rng.choice(QUEUE_TYPES)
    brokers = [[Client(port, queue_type) for _ in range(CLIENTS)] for port in ports]
    consuming: set[tuple[int, int]] = set()
    try:
        for _, (name, values, properties) in zip(range(STEPS), requests(rng, prefix, queue_type), strict=False):
            index, channel = (0, 1) if rng.random() < 0.6 else (rng.randrange(CLIENTS), rng.choice(CHANNELS))
            # One consumer a channel keeps delivery tags out of the hands of timing.
            if name == "basic.consume" and (index, channel) in consuming:
                continue
            story.append(f"client {index} channel {channel}: {name} {terse(values)} {terse(properties or {})}")
            content = b"" if properties is None else codec.content_frames(channel, "abc", 8192, **properties)
            for clients in brokers:
                clients[index].socket.sendall(codec.method_frame(channel, name, **values) + content)
                clients[index].listen(0 if name in UNANSWERED else PATIENCE_SECONDS)
            if not agree(brokers):
                heard = (
                    f"port {port}: {[c.transcript() for c in cs]}" for port, cs in zip(ports, brokers, strict=True)
                )
                print("\n  ".join([f"seed {seed}, {queue_type}", *story, *heard]).replace(prefix, ""), flush=True)
                return False
            for at, client in enumerate(brokers[0]):
                for number, answer, details in client.heard:
                    story.append(f"    {at}/{number} {answer} {terse(details)}")
                    if answer == "basic.consume-ok":
                        consuming.add((at, number))
                    elif answer in ("basic.cancel", "basic.cancel-ok", "channel.open-ok"):
                        consuming.discard((at, number))
            for client in sum(brokers, []):
                client.heard.clear()
                if client.closed:
                    return True
        return True
    finally:
        for port, clients in zip(ports, brokers, strict=True):
            for client in clients:
                client.socket.close()
            tidy_up(Client(port), prefix)


def tidy_up(client: Client, prefix: str) -> None:
    for number, queue in enumerate("ab", start=1):
        client.call(number, "exchange.delete", exchange=prefix + "xy"[number - 1])
        client.call(number, "queue.delete", queue=prefix + queue)
    client.socket.close()


def terse(values: dict[str, Any]) -> str:
    return " ".join(
        f"{key}={value!r}" for key, value in values.items() if value not in (None, {}) and value is not False
    )


def main(arguments: list[int]) -> int:
    first, seeds = (arguments[2:] + [0, 100][len(arguments[2:]) :])[:2]
    differing = sum(not converse(seed, arguments[:2]) for seed in range(first, first + seeds))
    print(f"{seeds - differing} of {seeds} conversations agree")
    return int(differing > 0)


if __name__ == "__main__":
    if not 3 <= len(sys.argv) <= 5 or not all(argument.isdigit() for argument in sys.argv[1:]):
        sys.exit(__doc__)
    sys.exit(main([int(argument) for argument in sys.argv[1:]]))
