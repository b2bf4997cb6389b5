"""The paths outside its workspace that every command may use, because programs need them in order to run."""

import os
import sys
from pathlib import Path

from noeta_server.tools.shell.environment import CERTIFICATE_VARIABLES

DEVICES = [Path("/dev", name) for name in ("null", "zero", "full", "random", "urandom", "tty")]

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/opt", "/etc", "/proc", "/sys"),
    *("/nix/store", "/gnu/store", "/snap", "/home/linuxbrew/.linuxbrew"),
    *("/var/lib/dpkg", "/var/lib/rpm", "/var/cache/fontconfig"),
    # This is often a link to a file under /run.
    "/etc/resolv.conf",
)
_IN_USER_HOME = (
    *(".gitconfig", ".gitignore", ".gitignore_global"),
    *(".config/git/config", ".config/git/ignore", ".config/git/attributes"),
    *(".pyenv", ".rbenv", ".nvm", ".asdf", ".rustup", ".cargo/registry", "go/pkg/mod"),
    *(".local/lib", ".local/pipx", ".local/share/pipx", ".local/share/mise"),
    *(".local/share/uv/python", ".local/share/uv/tools"),
)
# What an installation keeps beside its `bin`. The rest of that folder may be anything, such as a user's home.
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "ssl", "pyvenv.cfg")


def program_paths() -> set[Path]:
    """The system's folders, the programs on PATH and the user's toolchains. Links are not yet resolved."""
    folders = [*os.get_exec_path(), f"{sys.prefix}/bin", f"{sys.base_prefix}/bin"]
    paths = [*_SYSTEM, *folders, *(os.path.expanduser(f"~/{name}") for name in _IN_USER_HOME)]
    for folder in map(Path, folders):
        if folder.name == "bin":
            paths += [str(folder.with_name(name)) for name in _BESIDE_BIN]
    for name in (
        *CERTIFICATE_VARIABLES,
        "LD_LIBRARY_PATH",
        "JAVA_HOME",
        "GOROOT",
        "PYENV_ROOT",
        "RUSTUP_HOME",
    ):
        paths += os.environ.get(name, "").split(os.pathsep)
    return {Path(path) for path in paths if os.path.isabs(path) and os.path.exists(path)}
