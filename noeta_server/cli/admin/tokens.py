"""`noeta token`, and its `create`, `list` and `revoke`."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from typer import Argument, Context, Option, Typer

from noeta_client import v1 as pb
from noeta_client.codec.enums import enum_word
from noeta_client.connection import home as homes
from noeta_client.connection import saved_token
from noeta_server.cli.common.clients import open_client
from noeta_server.cli.common.examples import epilog
from noeta_server.cli.common.exits import CommandError
from noeta_server.cli.common.options import Home, Json, Store, Token
from noeta_server.cli.output.terminal import acknowledge, write_list

app = Typer()

Name = Annotated[str, Argument(metavar="NAME", help="The token's name, which is recorded on what it posts.")]
Namespace = Annotated[str | None, Option(metavar="NAME", help="The namespace; your token's by default.")]


@app.callback(invoke_without_command=True)
def local(context: Context, home: Home = None, json: Json = False) -> None:
    """Print the local admin token, or manage the others."""
    if context.invoked_subcommand is not None:
        if home not in (None, homes.home()):
            raise CommandError("--home goes only with plain `noeta token`; set NOETA_HOME instead")
        if json:
            raise CommandError(f"put --json after `{context.invoked_subcommand}`")
        return
    home = home or homes.home()
    if not (secret := saved_token(home)):
        path = homes.token_path(home)
        raise CommandError(f"there is no token at {path} yet; `noeta serve` or `noeta store` makes it")
    acknowledge({"secret": secret}, secret, json)


@app.command(epilog=epilog("token create"))
def create(
    name: Name,
    role: Annotated[
        Literal["read", "client", "runner", "admin"], Option(case_sensitive=False, help="What it may do.")
    ],
    namespace: Namespace = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Make a token and print its secret, which cannot be shown again."""
    with open_client(store, token) as client:
        created = client.create_token(name, role, namespace=namespace)
    acknowledge(created, created.secret, json)


@app.command("list", epilog=epilog("token list"))
def list_all(
    namespace: Annotated[str | None, Option(metavar="NAME", help="Only this namespace.")] = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """List the tokens that yours manages."""
    with open_client(store, token) as client:
        found = client.tokens(namespace=namespace)
    write_list(found, "tokens", ["NAMESPACE", "NAME", "ROLE", "CREATED", "BY"], _row, json)


@app.command(epilog=epilog("token revoke"))
def revoke(
    name: Name, namespace: Namespace = None, json: Json = False, store: Store = None, token: Token = None
) -> None:
    """End a token, and the calls that it has open."""
    with open_client(store, token) as client:
        if not client.revoke_token(name, namespace=namespace):
            raise CommandError(
                f"there is no token named {name!r} in {namespace or 'your namespace'}; "
                "`noeta token list` shows them"
            )
    acknowledge({"revoked": name}, f"revoked {name}", json)


def _row(info: pb.TokenInfo) -> list[str]:
    role = enum_word(pb.TokenRole, info.role)
    created = f"{datetime.fromtimestamp(info.created_at, UTC):%Y-%m-%d %H:%M %Z}"
    return [info.namespace, info.name, role, created, info.created_by]
