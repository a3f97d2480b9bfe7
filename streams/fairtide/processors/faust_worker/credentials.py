"""librdkafka's TLS and SASL properties, as Faust takes them."""

import asyncio
import ssl
from collections.abc import Mapping
from pathlib import Path

from aiokafka.abc import AbstractTokenProvider  # type: ignore[import-untyped]
from aiokafka.errors import KafkaConnectionError  # type: ignore[import-untyped]
from faust import SASLCredentials, SSLCredentials
from faust.auth import OAuthCredentials
from faust.types.auth import CredentialsT

from fairtide.log.contract import Unavailable
from fairtide.log.kafka import msk
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.model.errors import InputError

_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", msk.MECHANISM)
# Ignoring one of these would connect less safely than was asked, or fail obscurely.
_UNSUPPORTED = ("ssl.keystore.location", "ssl.certificate.pem", "ssl.key.pem", "ssl.crl.location")


class _MskTokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings

    async def token(self) -> str:
        try:
            return (await asyncio.to_thread(self._settings.msk_token))[0]
        except Unavailable as error:
            raise KafkaConnectionError(str(error)) from None  # so that aiokafka tries again


def credentials(settings: KafkaSettings) -> CredentialsT | None:
    properties = settings.properties
    protocol = properties.get("security.protocol", "plaintext").lower()
    context = _tls_context(properties) if protocol.endswith("ssl") else None
    if not protocol.startswith("sasl"):
        return SSLCredentials(context) if context else None
    mechanism = properties.get("sasl.mechanism") or properties.get("sasl.mechanisms", "GSSAPI")
    if mechanism not in _MECHANISMS:
        raise InputError(f"views can't log in with {mechanism}; use {' or '.join(_MECHANISMS)}")
    if settings.uses_msk_iam:
        return OAuthCredentials(oauth_cb=_MskTokens(settings), ssl_context=context)
    return SASLCredentials(
        username=properties.get("sasl.username"),
        password=properties.get("sasl.password"),
        ssl_context=context,
        mechanism=mechanism,
    )


def _tls_context(properties: Mapping[str, str]) -> ssl.SSLContext:
    for name in _UNSUPPORTED:
        if name in properties:
            raise InputError(
                f"views can't use Kafka property {name}; it takes ssl.ca.location, ssl.ca.pem, "
                "ssl.certificate.location and ssl.key.location"
            )
    location = properties.get("ssl.ca.location", "probe")  # which means the system's
    is_folder = Path(location).is_dir()
    context = ssl.create_default_context(
        cafile=None if is_folder or location == "probe" else location,
        capath=location if is_folder else None,
        cadata=properties.get("ssl.ca.pem"),
    )
    if certificate := properties.get("ssl.certificate.location"):
        key, password = properties.get("ssl.key.location"), properties.get("ssl.key.password", "")
        context.load_cert_chain(certificate, key, password)
    if ciphers := properties.get("ssl.cipher.suites"):
        context.set_ciphers(ciphers)
    verify = properties.get("enable.ssl.certificate.verification", "").lower() not in {"false", "0"}
    identify = properties.get("ssl.endpoint.identification.algorithm", "").lower() != "none"
    context.check_hostname = verify and identify
    context.verify_mode = ssl.CERT_REQUIRED if verify else ssl.CERT_NONE
    return context
