"""The folder that holds a local store's database, token and address."""

import os
import sys
from pathlib import Path


def home() -> Path:
    """NOETA_HOME, else the platform's user data directory. It may not exist yet."""
    if chosen := os.environ.get("NOETA_HOME", "").strip():
        return Path(chosen).expanduser().absolute()
    return default_home()


def default_home() -> Path:
    return _user_data() / "noeta"


def database_path(home: Path) -> Path:
    return home / "noeta.db"


def token_path(home: Path) -> Path:
    return home / "token"


def address_path(home: Path) -> Path:
    """A running store writes its HOST:PORT here."""
    return home / "address"


def _user_data() -> Path:
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local")
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Application Support"
    # The XDG rules say to ignore a relative path.
    chosen = Path(os.environ.get("XDG_DATA_HOME", ""))
    return chosen if chosen.is_absolute() else Path.home() / ".local" / "share"
