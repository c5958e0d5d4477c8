"""The client libraries that come from Debian."""

import shutil

from harness import ENV, apt

GO_PIN = "golang-github-rabbitmq-amqp091-go-dev=1.5.0-2"


def go_environment() -> dict[str, str]:
    apt("golang-go", "golang-uber-goleak-dev", GO_PIN)
    return {**ENV, "GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "CGO_ENABLED": "0"}


def java_class_path() -> str:
    jdk = [] if shutil.which("javac") else ["default-jdk-headless"]
    apt("librabbitmq-client-java=5.0.0-1.1", "libslf4j-java", *jdk)
    return ":".join(f"/usr/share/java/{jar}.jar" for jar in ("amqp-client", "slf4j-api", "slf4j-nop"))
