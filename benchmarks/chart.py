"""Draw docs/performance.svg from the first table of docs/performance.md: `python -m benchmarks.chart`."""

import re
from html import escape

from benchmarks.systems import ROOT

_LABEL, _BAR, _ROW = 170, 400, 30


def main() -> None:
    table = (ROOT / "docs" / "performance.md").read_text().partition("| System |")[2].partition("\n\n")[0]
    rows = [
        (name, int(rate.replace(",", "")))
        for name, rate in re.findall(r"^\| (.+?) \| ([\d,]+) \|", table, re.M)
    ]
    width, height = _LABEL + _BAR + 70, _ROW * len(rows) + 44
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif"',
        ' font-size="14">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        '<text x="10" y="22" font-weight="bold">Durable steps per second</text>',
    ]
    for number, (name, rate) in enumerate(rows):
        top, length = 36 + number * _ROW, round(_BAR * rate / max(each for _, each in rows))
        colour = "#3b5bdb" if name.startswith("Noeta") else "#adb5bd"
        parts += [
            f'<text x="10" y="{top + 16}">{escape(name)}</text>',
            f'<rect x="{_LABEL}" y="{top}" width="{length}" height="22" fill="{colour}"/>',
            f'<text x="{_LABEL + length + 6}" y="{top + 16}">{rate:,}</text>',
        ]
    (ROOT / "docs" / "performance.svg").write_text("\n".join([*parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
