"""An OpenID Connect provider on loopback, with the code flow and PKCE, and a browser for it."""

import base64
import hashlib
import json
import ssl
import subprocess
import time
import uuid
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

_MAX_REDIRECTS = 5


def _encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def _openssl(*arguments, stdin=None):
    command = ["openssl", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout


class Provider(ThreadingHTTPServer):
    """It knows one client. `claims` are those of whoever logs in next."""

    def __init__(self, folder, client_id, client_secret, redirect_url):
        super().__init__(("127.0.0.1", 0), _Endpoints)
        self.client_id, self.client_secret = client_id, client_secret
        self.redirect_url = redirect_url
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.claims, self.grants = {}, {}
        self._key, self.certificate = folder / "provider.key", folder / "provider.crt"
        _openssl(
            *("req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=provider"),
            *("-addext", "subjectAltName=IP:127.0.0.1"),
            *("-keyout", self._key, "-out", self.certificate),
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self._key)
        self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def public_key(self):
        modulus = _openssl("rsa", "-in", self._key, "-noout", "-modulus").decode().split("=")[1]
        return {"kty": "RSA", "alg": "RS256", "n": _encoded(bytes.fromhex(modulus)), "e": "AQAB"}

    def id_token(self, claims):
        usual = {"iss": self.url, "aud": self.client_id, "sub": "1", "exp": int(time.time()) + 600}
        parts = ({"alg": "RS256"}, usual | claims)
        signed = ".".join(_encoded(json.dumps(each).encode()) for each in parts)
        signature = _openssl("dgst", "-sha256", "-sign", self._key, stdin=signed.encode())
        return f"{signed}.{_encoded(signature)}"


class _Endpoints(BaseHTTPRequestHandler):
    def do_GET(self):
        provider, address = self.server, urlsplit(self.path)
        if address.path == "/.well-known/openid-configuration":
            paths = {"authorization_endpoint": "in", "token_endpoint": "token", "jwks_uri": "keys"}
            endpoints = {name: f"{provider.url}/{path}" for name, path in paths.items()}
            self._answer(200, {"issuer": provider.url} | endpoints)
        elif address.path == "/keys":
            self._answer(200, {"keys": [provider.public_key()]})
        else:
            self._authorize(dict(parse_qsl(address.query)))

    def _authorize(self, query):
        provider, code = self.server, uuid.uuid4().hex
        if (query["client_id"], query["redirect_uri"]) != (
            provider.client_id,
            provider.redirect_url,
        ):
            return self._answer(400, {"error": "invalid_request"})
        claims = {"nonce": query["nonce"]} | provider.claims
        if "groups" not in query["scope"].split():
            claims.pop("groups", None)
        provider.grants[code] = (query["code_challenge"], claims)
        back = urlencode({"code": code, "state": query["state"]})
        return self._answer(302, {}, Location=f"{provider.redirect_url}?{back}")

    def do_POST(self):
        provider = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if form.get("client_secret") != provider.client_secret:
            return self._answer(401, {"error": "invalid_client"})
        challenge, claims = provider.grants.pop(form["code"])
        if _encoded(hashlib.sha256(form["code_verifier"].encode()).digest()) != challenge:
            return self._answer(400, {"error": "invalid_grant"})
        tokens = {"access_token": "unused", "id_token": provider.id_token(claims)}
        return self._answer(200, tokens | {"token_type": "Bearer", "expires_in": 600})

    def _answer(self, status, body, **headers):
        text = json.dumps(body).encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(text)}
        for name, value in (usual | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_):
        pass


class Browser:
    """It reaches https://HOST as an ingress controller would pass it on: in plain, at `port`.

    It keeps a cookie past its time, so that the server has to refuse it.
    """

    def __init__(self, provider, host, port):
        self._provider, self._host, self._port = provider, host, port
        self.cookies = SimpleCookie()

    def get(self, url, **headers):
        url = urljoin(f"https://{self._host}", url)
        address = urlsplit(url)
        if address.netloc == self._host:
            connection = HTTPConnection("127.0.0.1", self._port, timeout=30)
            cookies = "; ".join(f"{k}={v.value}" for k, v in self.cookies.items() if v.value)
            headers = {"Host": self._host, "Cookie": cookies} | headers
        else:
            assert url.startswith(f"{self._provider.url}/"), url
            context = ssl.create_default_context(cafile=self._provider.certificate)
            connection = HTTPSConnection(address.netloc, timeout=30, context=context)
        with closing(connection):
            connection.request("GET", f"{address.path}?{address.query}".rstrip("?"), None, headers)
            answer = connection.getresponse()
            text = answer.read().decode()
        for cookie in answer.headers.get_all("Set-Cookie", ()):
            self.cookies.load(cookie)
        return SimpleNamespace(url=url, status=answer.status, headers=answer.headers, text=text)

    def log_in(self, claims, url="/"):
        """The answer at the end of the redirects."""
        self._provider.claims = claims
        for _ in range(_MAX_REDIRECTS):
            answer = self.get(url)
            if answer.status != 302:
                return answer
            url = answer.headers["Location"]
        raise AssertionError(f"still redirected, to {url}")
