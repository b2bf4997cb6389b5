"""`noeta token create`, `list` and `revoke`."""

from tests.support.servers.processes import assert_one_line_error


def test_a_token_is_made_listed_and_revoked(served):
    made = served.run("token", "create", "viewer", "--role", "Read", "--namespace", "acme")
    secret = made.stdout.strip()
    denied = served.run("token", "list", "--token", secret)
    assert denied.returncode == 1 and "has the role read, and ListTokens needs admin" in denied.stderr
    listed = served.run("token", "list").stdout
    assert listed.splitlines()[-1].split()[:3] == ["acme", "viewer", "read"] and secret not in listed
    assert served.run("token", "revoke", "viewer", "--namespace", "acme").stdout == "revoked viewer\n"
    assert served.client().tokens() == []


def test_a_token_file_in_another_encoding_is_named(cluster):
    cluster.home.mkdir(exist_ok=True)
    (cluster.home / "token").write_text("secret", "utf-16")
    assert_one_line_error(cluster.run("token"), "save it as UTF-8")
