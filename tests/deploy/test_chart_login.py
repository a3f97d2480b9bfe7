"""The chart's login and Ingress, with the real oauth2-proxy in front of the real views."""

import json
import secrets
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import count
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.processors.scheduler import Scheduler
from servers import Redis, free_ports
from support.deployment import get, pod_of, refusal, render, samples, start
from support.identity_provider import Browser, Provider
from support.pools import eventually, job, node, send, settle

HOST, ISSUER, BROKERS = "fairtide.example.com", "https://id.example.com", "kafka.example:9092"
VIEWS = ("Deployment", "views")
CONTROLLER = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "ingress"}}}
LOGIN = {
    "enabled": True,
    "issuerUrl": ISSUER,
    "clientId": "fairtide",
    "secret": "web-login",
    "caSecret": "provider-ca",
    "allowedDomains": ["@Example.com", ".labs.example"],
}
VALUES = {
    "pool": "login",
    "kafka": {"brokers": BROKERS, "envSecret": "kafka-login"},
    "redis": {"url": "redis://redis"},
    "login": LOGIN,
    "ingress": {"enabled": True, "host": HOST, "className": "traefik", "tlsSecret": "web-tls"},
    "serviceMonitor": {"enabled": True},
}
SECRET = {"client-secret": secrets.token_hex(), "cookie-secret": secrets.token_hex(16)}
ADA = {"email": "ada@example.com", "email_verified": True}


def with_login(**changes):
    return VALUES | {"login": LOGIN | changes}


@pytest.fixture(scope="module")
def objects():
    return render(VALUES)


@pytest.fixture(scope="module")
def pod(objects, kafka, tmp_path_factory):
    """The views' container, with a pool to show, and a way to start a proxy beside it."""
    folder, numbers = tmp_path_factory.mktemp("login"), count()
    (page_port,) = free_ports(1)
    with ExitStack() as stack:
        redis = stack.enter_context(Redis(folder / "redis"))
        callback = f"https://{HOST}/oauth2/callback"
        provider = Provider(folder, "fairtide", SECRET["client-secret"], callback)
        stack.enter_context(provider)
        authority = {"ca.crt": provider.certificate.read_text()}
        known = {"kafka-login": {}, "web-login": SECRET, "provider-ca": authority}
        places = {
            BROKERS: kafka.brokers,
            ISSUER: provider.url,
            "redis://redis": redis.url,
            "127.0.0.1:8081": f"127.0.0.1:{page_port}",
        }

        @contextmanager
        def proxy(**changes):
            port, metrics_port = free_ports(2)
            own = {"=:8080": f"=127.0.0.1:{port}", "=:8082": f"=127.0.0.1:{metrics_port}"}
            rendered = render(with_login(**changes)) if changes else objects
            where = folder / f"proxy-{next(numbers)}"
            with start(where, rendered, VIEWS, known, places | own, "login") as container:
                eventually(lambda: container.alive and get(port, "/ping")[0] == 200)
                yield SimpleNamespace(
                    container=container,
                    port=port,
                    metrics_port=metrics_port,
                    browser=partial(Browser, provider, HOST, port),
                )

        with (
            closing(KafkaLog(KafkaSettings(kafka.brokers, "login"), create=True)) as log,
            closing(Scheduler(log)) as scheduler,
        ):
            send(log, node("n"), job("a"))
            settle(scheduler)
        views = stack.enter_context(start(folder / "views", objects, VIEWS, known, places))
        eventually(lambda: views.alive and get(page_port, "/api/overview")[0] == 200)
        api = json.loads(get(page_port, "/api/openapi.json")[1])["paths"]
        yield SimpleNamespace(views=views, redis=redis, provider=provider, proxy=proxy, api=api)


@pytest.fixture(scope="module")
def proxy(pod):
    with pod.proxy() as running:
        yield running


def assert_shut_out(browser, pod):
    for path in (*pod.api, "/api/openapi.json"):
        answer = browser.get(path)
        assert (answer.status, answer.text, answer.headers["Location"]) == (401, "{}", None), path
    for path in ("/", "/static/app.js", "/healthz", "/readyz", "/metrics"):
        answer = browser.get(path)
        assert answer.status == 302, path
        assert answer.headers["Location"].startswith(f"{pod.provider.url}/"), path


def test_nobody_gets_the_page_the_api_or_the_csv_without_logging_in(pod, proxy):
    assert "/api/usage.csv" in pod.api
    assert_shut_out(proxy.browser(), pod)


@pytest.mark.parametrize("address", ["ada@example.com", "Ada@EXAMPLE.com", "ada@gpu.labs.example"])
def test_an_allowed_user_gets_them(proxy, address):
    browser = proxy.browser()
    page = browser.log_in(ADA | {"email": address})
    assert (page.status, page.url) == (200, f"https://{HOST}/")
    assert "<title>Fairtide" in page.text
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    answer = browser.get("/api/overview")
    assert (answer.status, "report" in json.loads(answer.text)) == (200, True)
    table = browser.get("/api/usage.csv")
    assert (table.status, table.headers.get_content_type()) == (200, "text/csv")


def test_the_cookie_is_small_and_only_for_this_host_over_tls(proxy):
    browser = proxy.browser()
    browser.log_in(ADA | {"picture": secrets.token_hex(4096)})
    (cookie,) = (each for each in browser.cookies.values() if each.value)
    assert cookie.key.startswith("__Host-")
    assert (cookie["secure"], cookie["httponly"], cookie["samesite"]) == (True, True, "Lax")
    assert (cookie["path"], cookie["domain"], cookie["max-age"]) == ("/", "", str(12 * 3600))
    assert len(cookie.value) < 1000


@pytest.mark.parametrize(
    "claims",
    [
        {"email": "bob@other.example"},
        {"email": "bob@notexample.com"},
        {"email": "bob@sub.example.com"},
        {"email_verified": False},
        {"nonce": "of another login"},
    ],
    ids=str,
)
def test_anyone_else_is_refused(pod, proxy, claims):
    browser = proxy.browser()
    assert browser.log_in(ADA | claims).status in {403, 500}
    assert_shut_out(browser, pod)


@pytest.mark.parametrize(
    ("domains", "outsider_status"), [([], 200), (["example.com"], 403)], ids=["alone", "and domain"]
)
def test_groups_narrow_who_may_log_in(pod, domains, outsider_status):
    ldap = "cn=gpu users,ou=groups"
    with pod.proxy(allowedDomains=domains, allowedGroups=["ml", ldap]) as proxy:

        def status(groups, **claims):
            return proxy.browser().log_in(ADA | {"groups": groups} | claims).status

        assert (status(["sales", "ml"]), status([ldap])) == (200, 200)
        assert (status([]), status(["sales"]), status(["ou=groups"])) == (403, 403, 403)
        assert status(["ml"], email="bob@other.example") == outsider_status


def test_everyone_is_admitted_when_asked_but_still_logs_in(pod):
    with pod.proxy(allowedDomains=[], allowEveryone=True) as proxy:
        assert_shut_out(proxy.browser(), pod)
        assert proxy.browser().log_in({"email": "bob@other.example"}).status == 200


def test_an_expired_session_gives_the_api_a_401_and_a_new_login_returns_to_the_view(pod):
    with pod.proxy(sessionLifetime="3s") as proxy:
        browser = proxy.browser()
        eventually(lambda: browser.log_in(ADA).status == 200)
        time.sleep(3)
        assert browser.get("/api/overview").status == 401
        assert_shut_out(browser, pod)
        view = "/#/pods?queue=a%2Fb&at=7"
        again = browser.log_in(ADA, f"/oauth2/start?{urlencode({'rd': view})}")
        assert again.url == f"https://{HOST}{view}"


def test_a_program_may_bring_a_token_once_that_is_turned_on(pod, proxy):
    def status(proxy, claims):
        token = pod.provider.id_token(claims)
        return proxy.browser().get("/api/overview", Authorization=f"Bearer {token}").status

    assert status(proxy, ADA) == 401
    option = {"name": "OAUTH2_PROXY_SKIP_JWT_BEARER_TOKENS", "value": "true"}
    with pod.proxy(env=[option]) as accepting:
        assert status(accepting, ADA) == 200
        assert status(accepting, {"email": "bob@other.example"}) == 403
        assert status(accepting, ADA | {"aud": "another client"}) == 401


def test_the_page_answers_to_no_other_public_name(proxy):
    browser = proxy.browser()
    browser.log_in(ADA)
    answer = browser.get("/api/overview", Host="other.example.com")
    assert (answer.status, "host name" in answer.text) == (403, True)


def test_the_secrets_reach_only_the_proxy_and_are_never_shown(objects, proxy):
    proxy.browser().log_in(ADA)
    shown = proxy.container.said + " ".join(proxy.container.process.args)
    assert ADA["email"] in shown
    assert not [each for each in SECRET.values() if each in shown]
    views, login = (json.dumps(pod_of(objects[VIEWS], name)[1]) for name in ("views", "login"))
    assert "web-login" not in views
    assert "kafka" not in login.lower()
    assert "redis" not in login.lower()


def test_every_way_in_leads_to_the_proxy(objects):
    (_, views), (spec, login) = (pod_of(objects[VIEWS], name) for name in ("views", "login"))
    assert "--http=127.0.0.1:8081" in views["args"]
    assert "ports" not in views
    assert "hostNetwork" not in spec
    assert login["securityContext"] == views["securityContext"]
    ports = {each["name"]: each["containerPort"] for each in login["ports"]}
    service, ingress = objects["Service", "views"], objects["Ingress", "views"]["spec"]
    served = {each["name"]: ports[each["targetPort"]] for each in service["spec"]["ports"]}
    assert served == {"http": 8080, "metrics": 8082}
    assert ingress["tls"] == [{"hosts": [HOST], "secretName": "web-tls"}]
    (rule,) = ingress["rules"]
    assert (rule["host"], [each["backend"]["service"] for each in rule["http"]["paths"]]) == (
        HOST,
        [{"name": service["metadata"]["name"], "port": {"name": "http"}}],
    )
    assert objects["ServiceMonitor", "views"]["spec"]["endpoints"][0]["port"] == "metrics"
    (scraping,) = objects["NetworkPolicy", "scheduler"]["spec"]["ingress"]
    assert objects["NetworkPolicy", "views"]["spec"]["ingress"] == [
        {"ports": [{"port": 8080}]},
        {"ports": [{"port": 8082}], "from": scraping["from"]},
    ]
    narrowed = render(VALUES | {"networkPolicy": {"webFrom": [CONTROLLER]}})
    assert narrowed["NetworkPolicy", "views"]["spec"]["ingress"][0]["from"] == [CONTROLLER]


def test_an_ingress_without_login_is_made_when_asked_and_keeps_the_users_hosts():
    objects = render(
        with_login(enabled=False)
        | {
            "ingress": {"enabled": True, "host": HOST.title(), "withoutLogin": True},
            "networkPolicy": {"webFrom": [CONTROLLER]},
            "views": {"env": [{"name": "FAIRTIDE_ALLOW_HOST", "value": "a.example b.example"}]},
        }
    )
    (views,) = pod_of(objects[VIEWS])[0]["containers"]
    hosts = [f"--allow-host={each}" for each in (HOST, "a.example", "b.example")]
    assert views["args"] == ["views", "--http=[::]:8080", *hosts]
    assert objects["Ingress", "views"]["spec"]["tls"] == [{"hosts": [HOST]}]


def test_a_login_can_stand_behind_a_route_of_ones_own(objects):
    own = render(with_login(host=HOST) | {"ingress": None})
    assert ("Ingress", "views") not in own
    assert own[VIEWS] == objects[VIEWS]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        (with_login(enabled=False), "ingress.withoutLogin"),
        (
            with_login(enabled=False) | {"ingress": VALUES["ingress"] | {"withoutLogin": True}},
            "networkPolicy.webFrom",
        ),
        (with_login(allowedDomains=[]), "login.allowEveryone"),
        (with_login(allowedDomains=["*"]), "allowedDomains"),
        (with_login(allowedDomains=[".com"]), "allowedDomains"),
        (with_login(allowedDomains=["example.com,*"]), "allowedDomains"),
        (with_login(allowedDomains=["example.com", "Gmail.com"]), "anyone can get"),
        (with_login(allowedDomains=[], allowedGroups=[""]), "allowedGroups"),
        (with_login(allowedDomains=[], allowEveryone="false"), "allowEveryone"),
        (with_login(allowEveryone=True), "contradicts"),
        (with_login(issuerUrl="http://id.example.com"), "issuerUrl"),
        (with_login(secret=""), "cookie-secret"),
        (with_login(clientSecret="hunter2"), "clientSecret"),
        (with_login(env=[{"name": "OAUTH2_PROXY_COOKIE_SECRET", "value": "hunter2"}]), "valueFrom"),
        (with_login(sessionLifetime="0s"), "sessionLifetime"),
        (with_login(host="other.example.com"), "login.host"),
        (VALUES | {"ingress": None}, "login.host"),
        (VALUES | {"ingress": {"enabled": True}}, "ingress.host"),
        (VALUES | {"ingress": {"enabled": True, "host": f"https://{HOST}/"}}, "host"),
        (VALUES | {"redis": {"url": ""}}, "redis.url"),
    ],
)
def test_values_that_would_expose_the_page_or_break_the_login_are_refused(values, complaint):
    said = refusal(values)
    assert complaint in said
    assert "hunter2" not in said


def test_probes_and_metrics_need_no_login(objects, pod, proxy):
    """The last, since it stops Redis."""
    views, login = (pod_of(objects[VIEWS], name)[1] for name in ("views", "login"))
    probes = ("startupProbe", "livenessProbe", "readinessProbe")

    def statuses():
        return [pod.views.spawn(views[each]["exec"]["command"]).wait(60) for each in probes]

    assert statuses() == [0, 0, 0]
    assert [get(proxy.port, login[each]["httpGet"]["path"])[0] for each in probes] == [200] * 3
    assert proxy.browser().get("/api/overview").status == 401
    counted = samples(get(proxy.metrics_port, "/metrics")[1])
    assert [each for each in counted if each.labels == {"code": "401"} and each.value]
    assert get(proxy.metrics_port, "/api/overview")[1].startswith("# HELP")  # whatever the path
    pod.redis.stop()
    assert statuses() == [0, 0, 1]
