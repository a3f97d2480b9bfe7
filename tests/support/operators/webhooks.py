"""The operators' pod webhooks, which the API server calls on loopback."""

import base64
import json
import ssl
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from control_plane import RefusedError
from servers import HOST, START_TIMEOUT_SECONDS, wait_until
from support.operators import jobset, lws, spark
from support.operators.kinds import new, path_of
from support.operators.loop import Pass, TryAgainError
from support.operators.objects import container, marked

# Under their real names, since webhooks are called in the order of those.
_WEBHOOKS = {
    "jobset-mutating-webhook-configuration": (jobset.NAME, jobset.admit),
    "lws-mutating-webhook-configuration": (lws.NAME, lws.admit),
    "spark-operator-webhook": (spark.LAUNCHED, spark.admit),
}
_PROBE = "webhook-probe"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        response = {"uid": request["uid"], "allowed": False}
        with self.server.loop.failing_the_test():
            response |= self._judge(urlsplit(self.path).path[1:], request["object"])
        body = json.dumps(review | {"response": response}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _judge(self, webhook, pod):
        if pod["metadata"].get("name") == _PROBE:
            self.server.probed.add(webhook)
            return {"allowed": True}
        _, admit = _WEBHOOKS[webhook]
        try:
            pod = admit(Pass(self.server.loop), pod)
        except TryAgainError as refusal:
            return {"status": {"code": 403, "message": str(refusal)}}
        patch = [{"op": "replace", "path": f"/{k}", "value": pod[k]} for k in ("metadata", "spec")]
        return {"allowed": True, "patchType": "JSONPatch", "patch": _encode(json.dumps(patch))}

    def log_message(self, *_):
        pass


@contextmanager
def serving_webhooks(loop):
    """Starts once the API server calls them. They borrow its certificate."""
    cluster = loop.cluster
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cluster.api.certificate, cluster.api.folder / "key.pem")
    with ThreadingHTTPServer((HOST, 0), _Handler) as server, ExitStack() as stack:
        server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        server.socket.listen(128)  # controllers create pods in parallel
        server.loop, server.probed = loop, set()
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        stack.callback(server.shutdown)
        for name, (label, _) in _WEBHOOKS.items():
            (made,) = cluster.create(_configuration(cluster, server.server_port, name, label))
            stack.callback(cluster.request, "DELETE", path_of(made))
        assert wait_until(lambda: _answers_probe(cluster, server), START_TIMEOUT_SECONDS)
        yield


def _configuration(cluster, port, name, label):
    authority = _encode(cluster.api.certificate.read_text())
    rule = {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"]}
    webhook = {
        "name": "pods.operators.test",
        "clientConfig": {"url": f"https://{HOST}:{port}/{name}", "caBundle": authority},
        "rules": [rule | {"resources": ["pods"]}],
        "objectSelector": {"matchExpressions": [{"key": label, "operator": "Exists"}]},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    return new("MutatingWebhookConfiguration", name, webhooks=[webhook])


def _answers_probe(cluster, server):
    pod = new("Pod", _PROBE, spec={"containers": [container("main", "1", "1Mi")]})
    pod = marked(pod, {label: "true" for label, _ in _WEBHOOKS.values()})
    with suppress(RefusedError):
        cluster.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", pod)
    return server.probed == _WEBHOOKS.keys()


def _encode(text):
    return base64.b64encode(text.encode()).decode()
