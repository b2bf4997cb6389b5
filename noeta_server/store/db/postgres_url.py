"""Reading a PostgreSQL URL in libpq's form, and turning it into what asyncpg needs for each host.

asyncpg sends any parameter that it does not know to the server as a setting, so the parameters that only
libpq knows are dealt with here. No message quotes the URL, since it may hold a password.
"""

import logging
import os
import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode

log = logging.getLogger(__name__)

_CONNECT_S = 5.0
_LONGEST_CONNECT_S = 60.0
_URL = re.compile(r"(?P<user>[^@/?#]*@)?(?P<hosts>[^@/?#]*)(?P<path>/[^?#]*)?(\?(?P<query>[^#]*))?")
_HOST = re.compile(r"(?P<name>\[[^\]]+\]|[^:\[\]]*)(:(?P<port>[0-9]{0,5}))?")
_MALFORMED = (
    "the URL is malformed; give postgresql://USER:PASSWORD@HOST:PORT/NAME, with commas between several "
    "hosts, and percent-encode any @, /, ? or # in the password"
)
# The variables that give a parameter its default.
_VARIABLES = {
    "channel_binding": "PGCHANNELBINDING",
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "gssencmode": "PGGSSENCMODE",
    "require_auth": "PGREQUIREAUTH",
    "ssl_max_protocol_version": "PGSSLMAXPROTOCOLVERSION",
    "ssl_min_protocol_version": "PGSSLMINPROTOCOLVERSION",
    "sslcert": "PGSSLCERT",
    "sslcrl": "PGSSLCRL",
    "sslkey": "PGSSLKEY",
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
    "target_session_attrs": "PGTARGETSESSIONATTRS",
}
# The values that a store can honour. The first of each is the default.
_CHOICES = {
    "channel_binding": ("prefer", "disable", "require"),
    "gssencmode": ("prefer", "disable"),
    "target_session_attrs": ("primary", "read-write", "any"),
}
_UNSUPPORTED = ("hostaddr", "require_auth", "requirepeer", "sslcertmode", "sslcrldir")
# These ask for what a store does by itself: it checks the database's health, picks a host and finds a pooler.
_NEEDLESS = (
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "pgbouncer",
)
# Hosted databases add these for other clients: Prisma's pool, and Vercel's driver for Supabase.
_FOR_OTHER_CLIENTS = ("connection_limit", "pool_timeout", "supa", "workaround")


class BadUrl(Exception):
    """The URL cannot be used, however often it is tried."""


class Host(NamedTuple):
    # What messages call this host.
    label: str
    dsn: str


@dataclass(frozen=True, repr=False)
class PostgresUrl:
    hosts: list[Host]
    connect_s: float
    # Further arguments of `asyncpg.connect`.
    options: dict[str, Any]
    # The URL refuses a primary whose transactions are read-only by default.
    must_be_writable: bool
    # The URL asks for channel binding, and a check of the certificate takes its place.
    binds_channel: bool


def parse_url(db_url: str) -> PostgresUrl:
    if not (parts := _URL.fullmatch(db_url.partition("://")[2])):
        raise BadUrl(_MALFORMED)
    try:
        given = dict(parse_qsl(parts["query"] or "", strict_parsing=True))
    except ValueError:
        raise BadUrl(_MALFORMED) from None
    # libpq reads JDBC's ssl=true as sslmode=require, and SQLAlchemy's URLs for asyncpg give the mode as ssl.
    if mode := given.pop("ssl", None):
        given.setdefault("sslmode", {"true": "require", "false": "disable"}.get(mode, mode))
    query = {name: value for name, each in _VARIABLES.items() if (value := os.environ.get(each))} | given
    for name in _UNSUPPORTED:
        if name in query:
            raise BadUrl(f"the driver, asyncpg, does not support {name}")
    for name in (*_NEEDLESS, *_FOR_OTHER_CLIENTS):
        query.pop(name, None)
    chosen = {name: query.pop(name, values[0]) for name, values in _CHOICES.items()}
    for name, value in chosen.items():
        if value not in _CHOICES[name]:
            raise BadUrl(f"for a store, {name} must be one of {', '.join(_CHOICES[name])}")
    if binds_channel := chosen["channel_binding"] == "require":
        _verify_in_place_of_binding(query)
    # Only asyncpg reads a service file, so it has to choose among the hosts that are listed there.
    options = {"target_session_attrs": "primary" if "service" in query else "any", **_tls_options(query)}
    connect_s, addresses = _connect_seconds(query), _addresses(parts["hosts"], query)
    rest = f"{parts['path'] or ''}?{urlencode(query)}"
    # A later @ may be the real end of a password, and then what looks like a host is a part of that password.
    doubtful = "@" in f"{parts['path']}{parts['query']}"
    hosts = [
        Host(
            f"host {number}" if doubtful else unquote(each), f"postgresql://{parts['user'] or ''}{each}{rest}"
        )
        for number, each in enumerate(addresses, 1)
    ]
    return PostgresUrl(
        hosts, connect_s, options, chosen["target_session_attrs"] == "read-write", binds_channel
    )


def _connect_seconds(query: dict[str, str]) -> float:
    if "connect_timeout" not in query:
        return _CONNECT_S
    try:
        seconds = int(query.pop("connect_timeout"))
    except ValueError:
        raise BadUrl("connect_timeout must be a whole number of seconds") from None
    # To libpq, zero or less means no limit. A store needs one, to give up on a frozen server.
    return seconds if seconds > 0 else _LONGEST_CONNECT_S


def _addresses(listed: str, query: dict[str, str]) -> list[str]:
    """Return each HOST:PORT as a URL spells it, or one empty string if asyncpg is to find the host."""
    if not listed:
        names = query.get("host") or ("" if "service" in query else os.environ.get("PGHOST", ""))
        if "," not in names:
            return [""]
        query.pop("host", None)
        listed = quote(names, safe=",:[]")
    addresses = listed.split(",")
    ports = (query.get("port") or os.environ.get("PGPORT", "")).split(",")
    if len(addresses) > 1:
        query.pop("port", None)
        if len(ports) not in (1, len(addresses)):
            raise BadUrl(f"{len(ports)} ports are given for {len(addresses)} hosts")
    spelled = []
    for number, address in enumerate(addresses):
        if not (host := _HOST.fullmatch(address)) or not host["name"] or int(host["port"] or 0) > 65535:
            raise BadUrl(_MALFORMED)
        port = host["port"] or (ports[number % len(ports)] if len(addresses) > 1 else "")
        spelled.append(f"{host['name']}:{port}" if port else host["name"])
    return spelled


def _verify_in_place_of_binding(query: dict[str, str]) -> None:
    """asyncpg has no channel binding. A verified certificate also keeps out a man in the middle."""
    if query.get("sslmode") == "disable":
        raise BadUrl("channel_binding=require needs TLS, which sslmode=disable turns off")
    query["sslmode"] = "verify-full"
    if not os.path.exists(os.path.expanduser("~/.postgresql/root.crt")):
        query.setdefault("sslrootcert", "system")
    log.info("The PostgreSQL driver has no channel binding, so sslmode=verify-full takes its place")


def _tls_options(query: dict[str, str]) -> dict[str, Any]:
    system = query.get("sslrootcert") == "system"
    if system:
        del query["sslrootcert"]
        # Anyone can get a certificate from a public authority, so only its host name proves anything.
        if query.setdefault("sslmode", "verify-full") != "verify-full":
            raise BadUrl("sslrootcert=system needs sslmode=verify-full")
    if query.get("sslmode") not in ("require", "verify-ca", "verify-full"):
        return {}
    # The ssl module's errors do not say which file they are about.
    for name in ("sslrootcert", "sslcrl", "sslcert", "sslkey"):
        try:
            if name in query:
                Path(query[name]).read_bytes()
                if name in ("sslrootcert", "sslcrl"):
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(query[name])
        except OSError as error:
            cause = "it is not a PEM file of that kind" if isinstance(error, ssl.SSLError) else error.strerror
            raise BadUrl(f"cannot read {name} {query[name]!r}: {cause}") from None
    try:
        return {"ssl": _system_context(query)} if system else {}
    except (ssl.SSLError, KeyError) as error:
        raise BadUrl(f"cannot use the client certificate, its key or the TLS version: {error}") from None


def _system_context(query: dict[str, str]) -> ssl.SSLContext:
    """asyncpg ignores the URL's TLS parameters when it is given a context, so they are applied here."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    context.set_alpn_protocols(["postgresql"])
    if "sslcert" in query:
        context.load_cert_chain(query["sslcert"], query.get("sslkey"), lambda: query.get("sslpassword", ""))
    if "sslcrl" in query:
        context.load_verify_locations(query["sslcrl"])
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    if version := query.get("ssl_min_protocol_version"):
        context.minimum_version = ssl.TLSVersion[version.replace(".", "_")]
    if version := query.get("ssl_max_protocol_version"):
        context.maximum_version = ssl.TLSVersion[version.replace(".", "_")]
    return context
