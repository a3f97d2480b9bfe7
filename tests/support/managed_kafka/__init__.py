"""A real broker with the rules of managed services, which the Java classes here enforce."""

import os
import subprocess
from pathlib import Path

from servers import BUILD, HOST, Kafka, free_ports

_JARS = str(BUILD / "kafka" / "*")
_OAUTH = "listener.name.sasl_ssl.oauthbearer"


class ManagedKafka(Kafka):
    """`brokers` is open to all. `iam_brokers` takes MSK's login, with `iam_properties`."""

    def __init__(self, folder, properties=None):
        port, controller, iam_port = ports = free_ports(3)
        self.iam_brokers = f"{HOST}:{iam_port}"
        self.iam_properties = {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self_signed(folder)),
            "sasl.mechanism": "AWS_MSK_IAM",
        }
        own = {
            "create.topic.policy.class.name": "ManagedTopics",
            "listeners": f"PLAINTEXT://{HOST}:{port},CONTROLLER://{HOST}:{controller},"
            f"SASL_SSL://{self.iam_brokers}",
            "listener.security.protocol.map": (
                "SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT"
            ),
            "sasl.enabled.mechanisms": "OAUTHBEARER",
            f"{_OAUTH}.sasl.server.callback.handler.class": "SignedTokens",
            f"{_OAUTH}.sasl.jaas.config": (
                "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;"
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "store.pem",
        }
        super().__init__(folder, own | (properties or {}), ports)
        sources = Path(__file__).parent.glob("*.java")
        subprocess.run(["javac", "-proc:none", "-cp", _JARS, "-d", folder, *sources], check=True)

    def _java(self, *arguments):
        command = super()._java(*arguments)
        return [f"{_JARS}:{self.folder}" if word == _JARS else word for word in command]


def self_signed(folder):
    """A certificate for loopback. `store.pem` beside it has its key too."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={HOST} -days 1"
    options = ["-addext", f"subjectAltName=IP:{HOST}", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *options], check=True, capture_output=True)
    (folder / "store.pem").write_text(key.read_text() + certificate.read_text())
    return certificate


def isolate_aws(monkeypatch, access_key="KNOWN"):
    """Leave the signer made-up credentials, or none, and nowhere else to look for any."""
    monkeypatch.setenv("AWS_ROLE_SESSION_NAME", "")  # so that it is put back
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    if access_key:
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", access_key)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
