"""Prompt override files."""

from collections.abc import Collection
from pathlib import Path


def read_overrides(folder: Path, names: Collection[str]) -> dict[str, str]:
    """The text of NAME.md or NAME.txt for each name that has one. Raises ValueError with the cause."""
    wanted = {name.lower(): name for name in names}
    texts: dict[str, str] = {}
    path = folder
    try:
        for path in sorted(folder.iterdir()):
            if path.suffix.lower() in (".md", ".txt") and (name := wanted.get(path.stem.lower())):
                if name in texts:
                    raise ValueError(f"two files in {folder} give the prompt {name!r}; remove one")
                texts[name] = path.read_text(encoding="utf-8-sig").strip()
    except UnicodeDecodeError:
        raise ValueError(f"the prompt file {path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise ValueError(f"cannot read prompts from {path}: {error.strerror}") from None
    return texts
