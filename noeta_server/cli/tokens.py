"""`noeta token`, and its `create`, `list` and `revoke`."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from typer import Argument, Context, Option, Typer

from noeta_client import SyncClient
from noeta_client import home as homes
from noeta_client import v1 as pb
from noeta_server.cli.exits import CommandError
from noeta_server.cli.options import Json, Store, Token
from noeta_server.cli.servers import Home
from noeta_server.cli.terminal import acknowledge, note, write, write_json, write_table

app = Typer()

Name = Annotated[str, Argument(metavar="NAME", help="The token's name, which is recorded on what it posts.")]
Namespace = Annotated[str | None, Option(metavar="NAME", help="The namespace; your token's by default.")]


@app.callback(invoke_without_command=True)
def local(context: Context, home: Home = None) -> None:
    """Print the local admin token, or manage the others."""
    if context.invoked_subcommand is not None:
        if home not in (None, homes.home()):
            raise CommandError("--home goes only with plain `noeta token`; set NOETA_HOME instead")
        return
    path = homes.token_path(home or homes.home())
    if not path.exists():
        raise CommandError(f"there is no token at {path} yet; `noeta serve` or `noeta store` makes it")
    write(path.read_text("utf-8-sig").strip())


@app.command()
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
    with SyncClient(store, token=token) as client:
        created = client.create_token(name, role, namespace=namespace)
    acknowledge(created, created.secret, json)


@app.command("list")
def list_all(
    namespace: Annotated[str | None, Option(metavar="NAME", help="Only this namespace.")] = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """List the tokens that yours manages."""
    with SyncClient(store, token=token) as client:
        found = client.tokens(namespace=namespace)
    if json:
        for info in found:
            write_json(info)
    elif found:
        write_table(["NAMESPACE", "NAME", "ROLE", "CREATED", "BY"], map(_row, found))
    else:
        note("no tokens")


@app.command()
def revoke(name: Name, namespace: Namespace = None, store: Store = None, token: Token = None) -> None:
    """End a token, and the calls that it has open."""
    with SyncClient(store, token=token) as client:
        if not client.revoke_token(name, namespace=namespace):
            raise CommandError(
                f"there is no token named {name!r} in {namespace or 'your namespace'}; "
                "`noeta token list` shows them"
            )
    write(f"revoked {name}")


def _row(info: pb.TokenInfo) -> list[str]:
    role = pb.TokenRole.Name(info.role).removeprefix("TOKEN_ROLE_").lower()
    created = f"{datetime.fromtimestamp(info.created_at, UTC):%Y-%m-%d %H:%M %Z}"
    return [info.namespace, info.name, role, created, info.created_by]
