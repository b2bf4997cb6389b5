"""What the built-in tools keep from the model: Noeta's own files, and the places where keys are kept."""

import fnmatch
import os
import re
from pathlib import Path
from urllib.parse import unquote

from noeta_client.connection.home import default_home, home

_KEY_FOLDERS = (".ssh", ".aws", ".azure", ".gnupg", ".kube", ".docker", ".password-store")
_KEY_FILES = (".netrc", ".pgpass", ".my.cnf", ".npmrc", ".pypirc", ".git-credentials", ".vault-token")
_IN_USER_HOME = (
    *_KEY_FOLDERS,
    *_KEY_FILES,
    ".cache/huggingface/token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".local/share/keyrings",
    ".terraform.d/credentials.tfrc.json",
)
_IN_SYSTEM = (
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/krb5.keytab",
    "/etc/kubernetes",
    "/etc/letsencrypt",
    "/etc/pki/tls/private",
    "/etc/secrets",
    "/etc/ssh/ssh_host_ecdsa_key",
    "/etc/ssh/ssh_host_ed25519_key",
    "/etc/ssh/ssh_host_rsa_key",
    "/etc/ssl/private",
    "/run/secrets",
    "/var/run/secrets",
)
# Each of these variables holds the path of a file or folder of credentials.
_KEY_VARIABLES = (
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "CREDENTIALS_DIRECTORY",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "KUBECONFIG",
    "PGPASSFILE",
    "PGSSLKEY",
)
_KEY_NAMES = (
    *_KEY_FILES,
    *(".env", ".env[._~-]*", "*.env", ".envrc", ".dev.vars", ".htpasswd", "kubeconfig", "*.kubeconfig"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "ssh_host_*_key"),
    *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.keytab", "*.kdbx"),
    *("*.tfvars", "*.tfvars.json", "*.tfstate", "*.tfstate.backup"),
    *("credentials", ".credentials", "secrets", ".secrets", "client_secret*.json"),
    "*service[_-]account*.json",
    *(
        f"{stem}.{ending}"
        for stem in ("*credentials", "secret", "*secrets")
        for ending in ("json", "yaml", "yml", "toml", "ini", "txt")
    ),
)
_KEY_NAME = re.compile("|".join(map(fnmatch.translate, _KEY_NAMES)), re.IGNORECASE)
_HARMLESS_ENDINGS = (".example", ".sample", ".template", ".dist", ".pub")


def has_key_name(path: Path) -> bool:
    """Whether files with this name, or in a folder with this name, usually hold keys."""
    if path.name.lower().endswith(_HARMLESS_ENDINGS):
        return False
    return bool(_KEY_NAME.match(path.name)) or any(part.lower() in _KEY_FOLDERS for part in path.parent.parts)


def noeta_paths(runner_home: Path) -> set[Path]:
    """Noeta's homes, and a database or TLS key that is kept elsewhere. No option opens them to a tool."""
    paths: list[str | Path] = [runner_home, home(), default_home()]
    paths += [os.environ.get(name, "").strip() for name in ("NOETA_TLS_KEY", "NOETA_TLS_CLIENT_KEY")]
    if database := re.match(r"sqlite[^:]*:///([^?]+)", os.environ.get("NOETA_DB", "")):
        file = real_path(unquote(database[1]))
        paths += [f"{file}{ending}" for ending in ("", "-wal", "-shm", "-journal")]
    return {real_path(path) for path in paths if path}


def key_paths() -> set[Path]:
    """Where the user and the system keep credentials. Most of these paths do not exist on one machine."""
    paths = [*(f"~/{name}" for name in _IN_USER_HOME), *_IN_SYSTEM, *_mounted_secrets()]
    paths += [path for name in _KEY_VARIABLES for path in os.environ.get(name, "").split(os.pathsep)]
    return {real_path(path) for path in paths if path}


def real_path(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _mounted_secrets() -> list[str]:
    """Kubernetes mounts a secret as a tmpfs with a link named ..data, or as one file from such a tmpfs."""
    try:
        mounts = Path("/proc/self/mountinfo").read_bytes().splitlines()
    except OSError:
        return []
    found = []
    for mount in mounts:
        if b" - tmpfs " in mount:
            source, target = mount.split(b" ")[3:5]
            # The kernel writes spaces and backslashes as octal escapes.
            target = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), target)
            if source.startswith(b"/..") or os.path.lexists(target + b"/..data"):
                found.append(os.fsdecode(target))
    return found
