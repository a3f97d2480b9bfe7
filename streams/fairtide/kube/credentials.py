"""Where the API server is, and who the bridge is to it."""

import os
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration

from fairtide.model.errors import InputError


class Credentials:
    """From a kubeconfig, found as kubectl finds it, or else from the pod's service account."""

    def __init__(self, kubeconfig: Path | None, context: str | None) -> None:
        home = Path.home() / ".kube" / "config"
        self._files = str(kubeconfig or os.environ.get("KUBECONFIG") or "")
        if not self._files and home.exists():
            self._files = str(home)
        self._context = context
        self.origin = f"kubeconfig {self._files}" if self._files else "the pod's service account"
        self.server = ""
        self.server_name: str | None = None
        self.proxy: str | None = None
        self.authorization = ""
        self.tls: ssl.SSLContext | bool = True
        self._reload: Callable[[Configuration], Awaitable[None]] | None = None
        self._rejected = False

    def note_rejection(self) -> None:
        """The next `load` starts afresh: a plugin's token may be revoked before it expires."""
        self._rejected = True

    async def load(self) -> None:
        """Read them, or read them again: tokens and certificates are rotated."""
        self._require_source()
        settings, afresh = Configuration(), self._rejected
        if afresh:
            self._reload = None
        try:
            await self._read(settings)
            self._take(settings, reconnect=afresh)
        except Exception as error:  # noqa: BLE001 (a malformed file raises errors of any type)
            raise InputError(f"{self.origin} can't be used: {_cause(error)}") from None

    def _require_source(self) -> None:
        if not self._files and "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise InputError(
                "no cluster to connect to: give --kubeconfig FILE, set KUBECONFIG, or run in a pod"
            )
        paths = [Path(each).expanduser() for each in self._files.split(os.pathsep) if each]
        if paths and not any(path.exists() for path in paths):
            raise InputError(f"{self.origin} doesn't exist")

    async def _read(self, settings: Configuration) -> None:
        if not self._files:
            config.load_incluster_config(settings, try_refresh_token=False)
        elif self._reload:  # the first loader knows how long a plugin's token lasts
            await self._reload(settings)
        else:
            loader = await config.load_kube_config(
                self._files, self._context, settings, persist_config=False
            )
            if hasattr(loader, "exec_plugin_expiry"):
                self._reload = loader.load_and_set
            if not hasattr(loader, "host"):
                raise config.ConfigException("its cluster has no server")

    def _take(self, settings: Configuration, *, reconnect: bool) -> None:
        _check_urls(str(settings.host), settings.proxy)
        # A new context gets new connections. The open ones keep their client certificate.
        if reconnect or not isinstance(self.tls, ssl.SSLContext):
            self.tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
            # Many clusters' own authorities lack extensions that Python 3.13 insists on.
            self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if not settings.verify_ssl:
                self.tls.check_hostname, self.tls.verify_mode = False, ssl.CERT_NONE
        if settings.cert_file:
            self.tls.load_cert_chain(settings.cert_file, settings.key_file)
        self.server, self.server_name = str(settings.host), settings.tls_server_name
        self.proxy = settings.proxy
        self.authorization = settings.api_key.get("BearerToken", "").strip()
        self._rejected = self._rejected and not reconnect


def _check_urls(server: str, proxy: str | None) -> None:
    """The server's is shown in messages, so it may hold no secret. The proxy's never is."""
    if "@" in server:
        raise config.ConfigException("its server has a user or password in the URL; remove them")
    if not _split(server):
        raise config.ConfigException("its server is not a URL like https://HOST:PORT")
    # A path here is the rest of a password whose slash wasn't escaped.
    if proxy and not (proxy.isascii() and (parts := _split(proxy)) and parts.path in ("", "/")):
        raise config.ConfigException("its proxy-url is not like http://[USER:PASSWORD@]HOST:PORT")


def _split(url: str) -> SplitResult | None:
    """None unless it is an HTTP address, with no query."""
    try:
        parts = urlsplit(url)
        addressed = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    return parts if addressed and not (parts.query or parts.fragment) else None


def _cause(error: Exception) -> str:
    """In words that never quote the file, which holds secrets."""
    if mark := getattr(error, "problem_mark", None):
        return f"line {mark.line + 1} is not YAML"
    if isinstance(error, config.ConfigException):
        text = str(error).removeprefix("Invalid kube-config file. ").partition("/{")[0]
        return " ".join(text.split())
    if isinstance(error, ssl.SSLError):
        return "a certificate or key in it is malformed"
    if isinstance(error, OSError):
        return f"{error.filename or 'a file'}: {error.strerror}"
    return "it is not laid out as a kubeconfig, with clusters, users and contexts"
