"""Copies the console's libraries, unchanged, from their npm packages. It needs `npm`.

To upgrade one, change its version below, run this, and run the tests in tests/web/console.
"""

import shutil
import subprocess
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

VENDOR = Path(__file__).parents[1] / "noeta_server/web/console/assets/vendor"

# For each package, the files to take and their names here. Not every system knows the media type of `.mjs`.
PACKAGES = {
    "markdown-it@15.2.2": {"dist/browser/markdown-it.esm.min.mjs": "markdown-it.js", "LICENSE": "LICENSE"},
    "dompurify@3.5.3": {"dist/purify.es.mjs": "purify.js", "LICENSE": "LICENSE"},
    "uplot@1.6.32": {
        "dist/uPlot.esm.js": "uplot.js",
        "dist/uPlot.min.css": "uplot.css",
        "LICENSE": "LICENSE",
    },
    # These are compiled into markdown-it's build, so their licences go with it.
    "entities@8.1.0": {"LICENSE": "LICENSE"},
    "linkify-it@6.1.2": {"LICENSE": "LICENSE"},
    "mdurl@2.1.0": {"LICENSE": "LICENSE"},
    "punycode.js@2.3.1": {"LICENSE-MIT.txt": "LICENSE"},
    "uc.micro@3.0.0": {"LICENSE.txt": "LICENSE"},
}


def copy_files(package: str, files: dict[str, str], scratch: Path) -> None:
    packed = subprocess.check_output(["npm", "pack", "--silent", package], cwd=scratch, text=True).strip()
    folder = scratch / "vendor" / package.partition("@")[0]
    folder.mkdir(parents=True)
    with tarfile.open(scratch / packed) as archive:
        for source, name in files.items():
            file = archive.extractfile(f"package/{source}")
            assert file is not None
            (folder / name).write_bytes(file.read())


def main() -> None:
    with TemporaryDirectory() as scratch:
        for package, files in PACKAGES.items():
            copy_files(package, files, Path(scratch))
        shutil.rmtree(VENDOR, ignore_errors=True)
        shutil.copytree(Path(scratch, "vendor"), VENDOR)


if __name__ == "__main__":
    main()
