"""The real `fairtide webhook`, run and registered as the rendered chart has it."""

import base64
from contextlib import ExitStack
from copy import deepcopy

from control_plane import RefusedError, collection_path, render_chart
from servers import HOST, free_ports
from support.daemons import Daemon
from support.pools import FAIRTIDE, eventually

QUEUE = "fairtide.io/queue"
_RIGHTS = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding")
_PROBE = {
    "metadata": {"generateName": "probe-", "labels": {QUEUE: "probe"}},
    "spec": {"containers": [{"name": "main", "image": "none"}]},
}


def path_of(raw):
    return f"{collection_path(raw)}/{raw['metadata']['name']}"


class Webhook(ExitStack):
    """Each setting is passed to `--set`. A cluster takes one at a time.

    It starts once the API server calls it, and ends once that no longer does. While it is
    stopped, it stays registered. `mounts` has the folder of each of its volumes.
    """

    def __init__(self, cluster, folder, *chart_settings, release="hooked"):
        super().__init__()
        self.cluster, self._folder, self._release = cluster, folder / "webhook", release
        self.objects = render_chart(release, *chart_settings)
        (self.port,) = free_ports(1)
        self.mounts, self._runs = {}, []

    def __enter__(self):
        try:
            self._command = [FAIRTIDE, *self._arguments(), f"--kubeconfig={self._sign_in()}"]
            self.callback(self._kill)
            self.start()
            self._register()
        except BaseException:
            self.close()
            raise
        return self

    def start(self):
        run = Daemon(self._command, self._folder / f"webhook-{len(self._runs)}.log", {})
        self._runs.append(run)
        eventually(lambda: "serving" in run.said or run.process.poll() is not None)
        assert run.process.poll() is None, run.said

    def stop(self):
        self._runs[-1].stop()

    @property
    def said(self):
        return "".join(run.said for run in self._runs)

    def rendered(self, kind, component="webhook"):
        (found,) = (
            each
            for each in self.objects
            if (each["kind"], each["metadata"]["labels"]["app.kubernetes.io/component"])
            == (kind, component)
        )
        return found

    def _arguments(self):
        """Do as a kubelet would: mount the volumes. Only their paths and the address change."""
        pod = self.rendered("Deployment")["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        places = {f"[::]:{container['ports'][0]['containerPort']}": f"{HOST}:{self.port}"}
        for mount in container["volumeMounts"]:
            self.mounts[mount["name"]] = folder = self._folder / mount["name"]
            folder.mkdir(parents=True, exist_ok=True)
            for name, data in self._files_of(volumes[mount["name"]]).items():
                (folder / name).write_bytes(data)
                places[f"{mount['mountPath']}/{name}"] = str(folder / name)
        split = (each.partition("=") for each in container["args"])
        return [option + equals + places.get(value, value) for option, equals, value in split]

    def _files_of(self, volume):
        by_name = {(each["kind"], each["metadata"]["name"]): each for each in self.objects}
        if secret := volume.get("secret"):
            data = by_name["Secret", secret["secretName"]]["data"]
            return {name: base64.b64decode(text) for name, text in data.items()}
        if source := volume.get("configMap"):
            data = by_name["ConfigMap", source["name"]]["data"]
            return {name: text.encode() for name, text in data.items()}
        return {}

    def _sign_in(self):
        """The account may be there already, along with the bridge's of the same release."""
        for each in map(self.rendered, _RIGHTS):
            if not self._answer("GET", path_of(each)):
                self.cluster.create(each)
        path = f"{path_of(self.rendered('ServiceAccount'))}/token"
        issued = self.cluster.request("POST", path, {"spec": {"expirationSeconds": 86_400}})
        token = issued["status"]["token"]
        eventually(lambda: self._answer("GET", "/api/v1/namespaces/default", token=token))
        return self.cluster.kubeconfig(f"{self._release}-webhook", token)

    def _register(self):
        configuration = deepcopy(self.rendered("MutatingWebhookConfiguration"))
        for each in configuration["webhooks"]:
            client = each["clientConfig"]
            client["url"] = f"https://{HOST}:{self.port}{client.pop('service')['path']}"
        self.cluster.create(configuration)
        self.callback(self._unregister, configuration)
        eventually(lambda: self._probe() != "default-scheduler")

    def _unregister(self, configuration):
        self.cluster.request("DELETE", path_of(configuration))
        eventually(self._is_left_alone)

    def _probe(self):
        pod = self.cluster.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", _PROBE)
        return pod["spec"]["schedulerName"]

    def _is_left_alone(self):
        try:
            return self._probe() == "default-scheduler"
        except RefusedError:  # it is stopped
            return False

    def _answer(self, *request, **more):
        try:
            return self.cluster.request(*request, **more)
        except RefusedError:
            return None

    def _kill(self):
        for run in self._runs:
            run.kill()
        assert "Traceback" not in self.said, self.said
