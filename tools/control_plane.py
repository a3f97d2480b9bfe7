"""A real Kubernetes control plane on loopback, with no kubelets, for tests and benchmarks.

`make test` installs its programs. Nothing here starts a pod or ends one: a test does that itself.
"""

import http.client
import json
import secrets
import shutil
import ssl
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import yaml

from servers import (
    BUILD,
    HOST,
    START_TIMEOUT_SECONDS,
    Server,
    ServerError,
    free_ports,
    wait_until,
)

CHART = Path(__file__).resolve().parent.parent / "deploy" / "helm" / "fairtide"
_DEVICE_GATES = ("ConsumableCapacity", "PartitionableDevices", "DeviceTaints", "ExtendedResource")
_KEEP_ALIVE_SECONDS = 30  # the server closes a connection that has been idle for 90

Object = dict[str, Any]


def program(name: str) -> str:
    path = BUILD / "kubernetes" / "bin" / name
    if not path.exists():
        raise ServerError(f"{name} isn't installed. `make test` installs it.")
    return str(path)


def run(*command: object, cwd: Path | None = None) -> str:
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise ServerError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


class Etcd(Server):
    name = "etcd"
    ready_line = b"ready to serve client requests"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, free_ports(2))
        self.url, self._peer_url = (f"http://{HOST}:{port}" for port in self.ports)

    def prepare(self) -> list[str]:
        settings = {
            "name": "default",
            "data-dir": "data",
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": self._peer_url,
            "initial-advertise-peer-urls": self._peer_url,
            "initial-cluster": f"default={self._peer_url}",
        }
        self.config.write_text(json.dumps(settings))
        return [program("etcd"), f"--config-file={self.config}"]

    def back_up(self, file: Path) -> None:
        run(program("etcdctl"), f"--endpoints={self.url}", "snapshot", "save", file)

    def restore(self, file: Path) -> None:
        """Replace the data of a stopped server."""
        shutil.rmtree(self.folder / "data")
        peers = [f"--initial-cluster=default={self._peer_url}"]
        peers.append(f"--initial-advertise-peer-urls={self._peer_url}")
        run(
            program("etcdctl"),
            "snapshot",
            "restore",
            file,
            "--data-dir=data",
            *peers,
            cwd=self.folder,
        )


class ApiServer(Server):
    """With `audited`, it logs each request of a service account to `audit_log`.

    With `device_features`, it serves those features of resource claims that are off by default.
    """

    name = "kube-apiserver"
    ready_line = b"Serving securely on"

    def __init__(self, folder: Path, etcd: Etcd, *, audited: bool, device_features: bool) -> None:
        super().__init__(folder, free_ports(1))
        self.url = f"https://{HOST}:{self.port}"
        self.certificate = self.folder / "cert.pem"
        self.audit_log = self.folder / "audit.log"
        self.admin_token = secrets.token_hex(16)
        self._etcd = etcd
        self._audited = audited
        self._device_features = device_features

    def prepare(self) -> list[str]:
        if not self.certificate.exists():
            request = (
                "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
            )
            run(
                "openssl", *request.split(), "-addext", f"subjectAltName=IP:{HOST}", cwd=self.folder
            )
        self.config.write_text(f"{self.admin_token},admin,1,system:masters\n")
        flags = {
            "etcd-servers": self._etcd.url,
            "bind-address": HOST,
            "secure-port": self.port,
            "advertise-address": HOST,
            "endpoint-reconciler-type": "none",
            "tls-cert-file": "cert.pem",
            "tls-private-key-file": "key.pem",
            "token-auth-file": self.config,
            "authorization-mode": "RBAC",
            "service-account-issuer": f"https://{HOST}",
            "service-account-key-file": "key.pem",
            "service-account-signing-key-file": "key.pem",
            "service-cluster-ip-range": "10.0.0.0/24",
            # Both wait for controllers that don't run here.
            "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition,"
            "StorageObjectInUseProtection",
        }
        if self._device_features:
            flags["feature-gates"] = ",".join(f"DRA{each}=true" for each in _DEVICE_GATES)
            flags["runtime-config"] = "resource.k8s.io/v1alpha3=true"
        if self._audited:
            rule = {"level": "Metadata", "userGroups": ["system:serviceaccounts"]}
            policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}
            (self.folder / "audit.json").write_text(json.dumps(policy))
            flags |= {"audit-policy-file": "audit.json", "audit-log-path": self.audit_log}
        return [program(self.name), *(f"--{name}={value}" for name, value in flags.items())]


class KubeScheduler(Server):
    """Kubernetes' own scheduler, with no limit on its rate of requests."""

    name = "kube-scheduler"
    ready_line = b"Starting Kubernetes Scheduler"

    def __init__(self, folder: Path, kubeconfig: Path, *, logs_scores: bool = False) -> None:
        super().__init__(folder, free_ports(1))
        self._kubeconfig = kubeconfig
        self._flags = ["--vmodule=schedule_one=10"] * logs_scores

    def prepare(self) -> list[str]:
        settings = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self._kubeconfig), "qps": 1e6, "burst": 10**6},
            "leaderElection": {"leaderElect": False},
        }
        self.config.write_text(json.dumps(settings))
        return [program(self.name), f"--config={self.config}", "--secure-port=0", *self._flags]


class JobController(Server):
    """The part of kube-controller-manager that runs Jobs and CronJobs, and counts budgets.

    With `for_operators`, it also runs StatefulSets and Deployments, and collects garbage. The
    collector looks for new kinds only every 30 s, so install them first.
    """

    name = "kube-controller-manager"
    ready_line = b"Caches are synced"

    def __init__(
        self,
        folder: Path,
        kubeconfig: Path,
        *,
        for_operators: bool = False,
        for_claims: bool = False,
    ) -> None:
        super().__init__(folder, free_ports(1))
        self._kubeconfig = kubeconfig
        self._for_operators = for_operators
        self._for_claims = for_claims

    def prepare(self) -> list[str]:
        shutil.copy(self._kubeconfig, self.config)
        controllers = "--controllers=job-controller,cronjob-controller,disruption-controller"
        flags = [controllers, "--leader-elect=false", "--secure-port=0"]
        if self._for_claims:
            kinds = ("persistentvolume-binder", "ephemeral-volume", "resourceclaim")
            flags[0] += "".join(f",{each}-controller" for each in kinds)
        if self._for_operators:
            more = ("statefulset", "deployment", "replicaset", "garbage-collector")
            flags[0] += "".join(f",{each}-controller" for each in more)
        if self._for_claims or self._for_operators:
            flags += ["--kube-api-qps=500", "--kube-api-burst=500"]
        return [program(self.name), f"--kubeconfig={self.config}", *flags]

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self.freeze()
        try:
            yield
        finally:
            self.thaw()


class RefusedError(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"{status}: {text}")
        self.status = status


class Cluster:
    """etcd and an API server, and an administrator's client for them."""

    def __init__(
        self, folder: Path, *, audited: bool = False, device_features: bool = False
    ) -> None:
        self.folder = folder
        self.etcd = Etcd(folder / "etcd")
        self.api = ApiServer(
            folder / "api", self.etcd, audited=audited, device_features=device_features
        )
        self._threads = threading.local()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        self.etcd.start()
        self.api.start()
        self._threads = threading.local()  # the old connections are dead
        if not wait_until(self._is_ready, START_TIMEOUT_SECONDS):
            raise ServerError(f"the API server never became ready. See {self.api.log}.")

    def kill(self) -> None:
        self.api.kill()
        self.etcd.kill()

    def _is_ready(self) -> bool:
        try:
            self.request("GET", "/readyz")
            self.request("GET", "/api/v1/namespaces/default")
        except (OSError, RefusedError):
            return False
        return True

    def request(
        self, method: str, path: str, body: object = None, *, token: str | None = None
    ) -> Any:
        """The parsed answer. A PATCH is a merge patch."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {token or self.api.admin_token}", "Content-Type": kind}
        connection, used_at = vars(self._threads).pop("last", (None, 0.0))
        if connection is None or time.monotonic() - used_at > _KEEP_ALIVE_SECONDS:
            connection = self.connect()
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        answer = connection.getresponse()
        data = answer.read()
        self._threads.last = (connection, time.monotonic())
        if answer.status >= 300:
            raise RefusedError(answer.status, data.decode())
        return json.loads(data) if data.startswith(b"{") else None

    def connect(self) -> http.client.HTTPSConnection:
        tls = ssl.create_default_context(cafile=self.api.certificate)
        return http.client.HTTPSConnection(HOST, self.api.port, context=tls, timeout=120)

    def create(self, *objects: Object) -> list[Object]:
        """In order."""
        return [self.request("POST", collection_path(each), each) for each in objects]

    def create_many(self, objects: Iterable[Object]) -> None:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(self.create, objects))

    def kubeconfig(self, name: str = "admin", token: str | None = None) -> Path:
        server = {"server": self.api.url, "certificate-authority": str(self.api.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": name, "user": {"token": token or self.api.admin_token}}],
            "contexts": [{"name": name, "context": {"cluster": "test", "user": name}}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def install_bridge_role(self, release: str, *settings: str) -> Path:
        """Create the chart's account and role for the bridge. Returns a kubeconfig of it."""
        wanted = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding")
        return self.sign_in(
            release, [o for o in render_chart(release, *settings) if o["kind"] in wanted]
        )

    def sign_in(self, name: str, objects: list[Object]) -> Path:
        """Create a service account and its rights. Returns a kubeconfig of it."""
        self.create(*objects)
        account = next(each for each in objects if each["kind"] == "ServiceAccount")
        path = f"{collection_path(account)}/{account['metadata']['name']}/token"
        token = self.request("POST", path, {"spec": {"expirationSeconds": 86_400}})
        return self.kubeconfig(name, token["status"]["token"])


def render_chart(release: str, *settings: str) -> list[Object]:
    """The chart's objects, with each setting passed to `--set`."""
    options = [f"--set={each}" for each in ("kafka.brokers=kafka:9092", *settings)]
    text = run(program("helm"), "template", release, CHART, "--namespace=default", *options)
    return list(filter(None, yaml.safe_load_all(text)))


_PLURALS = {"NodeMetrics": "nodes", "PodMetrics": "pods"}


def collection_path(raw: Object) -> str:
    """Where the object is created. One that lives in a namespace must name it."""
    version, kind = raw["apiVersion"], raw["kind"].lower()
    plural = f"{kind[:-1]}ies" if kind.endswith("y") else kind + ("es" if kind[-1] == "s" else "s")
    namespace = raw["metadata"].get("namespace")
    base = f"/apis/{version}" if "/" in version else f"/api/{version}"
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{base}{scope}/{_PLURALS.get(raw['kind'], plural)}"
