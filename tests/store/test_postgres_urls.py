"""URLs in the forms that hosted databases hand out, against a real server that demands TLS and a password."""

import re
from types import SimpleNamespace

import pytest
import trustme
from sqlalchemy import text

from noeta_server.store.db.database import CannotOpen
from noeta_server.store.db.opening import open_database
from tests.support.servers.postgres import new_server

SESSION = """
SELECT ssl, current_setting('application_name'), current_setting('work_mem')
FROM pg_stat_ssl WHERE pid = pg_backend_pid()
"""


@pytest.fixture(scope="module")
def hosted():
    with new_server() as server:
        server.init()
        authority, data = trustme.CA(), server.folder / "data"
        authority.cert_pem.write_to_path(server.folder / "ca.pem")
        trustme.CA().cert_pem.write_to_path(server.folder / "other.pem")
        # Reusing this file gives the key the owner and mode that PostgreSQL demands.
        key = (data / "pg_ident.conf").rename(data / "server.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key)
        (data / "pg_hba.conf").write_text(
            "host all postgres 127.0.0.1/32 trust\nhostssl all +app 127.0.0.1/32 scram-sha-256\n"
        )
        server.configure("ssl = on", "ssl_cert_file = 'server.pem'", "ssl_key_file = 'server.pem'")
        server.control("start")
        server.sql("CREATE ROLE app LOGIN PASSWORD 'hunter2@/'")
        server.sql("CREATE DATABASE app OWNER app")
        for user in ("postgres.project", "app@server"):
            server.sql(f"CREATE ROLE \"{user}\" LOGIN PASSWORD 'hunter2' IN ROLE app")
        bundle = [(server.folder / name).read_text() for name in ("other.pem", "ca.pem")]
        (server.folder / "bundle.pem").write_text("".join(bundle))

        def url(query, password="hunter2%40%2F", host="127.0.0.1"):
            return f"postgres://app:{password}@{host}:{server.port}/app?{query.format(server.folder)}"

        yield SimpleNamespace(url=url, folder=server.folder, port=server.port)


@pytest.fixture(autouse=True)
def no_default_authority(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))


async def session(url):
    async with open_database(url) as database:
        return await database.read(lambda db: db.execute(text(SESSION)).one())


async def refusal(url):
    with pytest.raises(CannotOpen) as raised:
        await session(url)
    assert not re.search("hunter|\n", str(raised.value))
    return str(raised.value)


@pytest.mark.parametrize(
    "query",
    [
        "sslmode=require&connect_timeout=10&keepalives=1&gssencmode=disable",
        "sslmode=verify-full&sslrootcert={}/ca.pem&target_session_attrs=read-write",
        "sslmode=verify-full&sslrootcert=system",
        "sslmode=require&channel_binding=require",
    ],
)
async def test_a_hosted_databases_url_opens(hosted, monkeypatch, query):
    if "system" in query or "binding" in query:
        monkeypatch.setenv("SSL_CERT_FILE", str(hosted.folder / "ca.pem"))
    url = hosted.url(f"{query}&application_name=shop&options=-c%20work_mem%3D7MB")
    assert await session(url) == (True, "shop", "7MB")


FORMS = {
    "Supabase by Vercel": "postgres://postgres.project:hunter2@{host}/app?sslmode=require&supa=base-pooler.x",
    "Supabase for Prisma": "postgres://postgres.project:hunter2@{host}/app?pgbouncer=true&connection_limit=1",
    "RDS": "postgresql://app:hunter2%40%2F@{host}/app?sslmode=verify-full&sslrootcert={folder}/bundle.pem",
    "Azure": "postgres://app%40server:hunter2@{host}/app?ssl=true",
    "Heroku": "postgres://app:hunter2%40%2F@{host}/app",
    "SQLAlchemy": "postgresql+asyncpg://app:hunter2%40%2F@{host}/app?ssl=require",
}


@pytest.mark.parametrize("form", FORMS)
async def test_each_providers_form_opens_with_tls(hosted, form):
    assert (await session(FORMS[form].format(host=f"127.0.0.1:{hosted.port}", folder=hosted.folder))).ssl


async def test_a_missing_database_is_named(hosted):
    url = hosted.url("sslmode=require").replace("/app?", "/absent?")
    assert 'database "absent" does not exist' in await refusal(url)


async def test_a_user_with_no_special_rights_can_list_several_hosts(hosted):
    assert (await session(hosted.url("sslmode=require", host=f"127.0.0.1:{hosted.port},127.0.0.1"))).ssl


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("sslmode=verify-full", "root certificate file .* does not exist.*sslrootcert=system"),
        ("sslmode=verify-full&sslrootcert={}/absent.pem", "sslrootcert .*absent.pem': No such file"),
        ("sslmode=verify-full&sslrootcert={}/log", "sslrootcert .* not a PEM file"),
        ("sslmode=verify-full&sslrootcert={}/other.pem", "certificate was rejected .*issuer"),
        ("sslrootcert=system", "certificate was rejected .*issuer"),
        ("sslmode=require&sslrootcert=system", "needs sslmode=verify-full"),
        ("sslmode=require&channel_binding=require", "was rejected.*channel_binding=require"),
        ("sslmode=disable&channel_binding=require", "needs TLS"),
        ("sslmode=disable", "no encryption"),
        ("sslmode=always", "sslmode.* must be one of"),
        ("connect_timeout=soon", "connect_timeout must be"),
        ("require_auth=scram-sha-256", "does not support require_auth"),
        ("gssencmode=require", "gssencmode must be"),
        ("target_session_attrs=standby", "target_session_attrs must be"),
        ("sslmode=require&colour=red", 'unrecognized configuration parameter "colour"'),
    ],
)
async def test_a_refusal_names_its_cause(hosted, query, cause):
    assert re.search(cause, await refusal(hosted.url(query)))


async def test_a_certificate_for_another_host_is_rejected(hosted):
    url = hosted.url("channel_binding=require&sslrootcert={}/ca.pem", host="localhost")
    assert "Hostname mismatch" in await refusal(url)


async def test_a_wrong_or_unescaped_password_is_named_and_not_shown(hosted):
    assert "password authentication failed" in await refusal(hosted.url("", "hunter3"))
    for password in ("hunter2@hunter", "hunter2/hunter", "hunter2?hunter", "hunter2#hunter"):
        assert "percent-encode" in await refusal(hosted.url("", password))
