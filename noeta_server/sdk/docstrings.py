"""Reads what a docstring in the Google, NumPy or Sphinx style says of each parameter."""

import re

import docstring_parser
from docstring_parser import DocstringParam, DocstringStyle

_GOOGLE_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):[ \t]*\n((?:[ \t]+.*\n|\n)+)", re.MULTILINE)


def split_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The docstring without its parameters, and the description of each."""
    # The section is cut out, where the library would reword the rest: open tasks have recorded that text.
    if section := _GOOGLE_SECTION.search(docstring + "\n"):
        parsed = _parse(f"\nArgs:\n{section[1]}", DocstringStyle.GOOGLE)
        if notes := _take_notes(parsed):
            return (docstring[: section.start()] + docstring[section.end() :]).strip(), notes
    for style in (DocstringStyle.NUMPYDOC, DocstringStyle.REST):
        parsed = _parse(f"\n{docstring}", style)
        if notes := _take_notes(parsed):
            return docstring_parser.compose(parsed).strip(), notes
    return docstring, {}


def _parse(text: str, style: DocstringStyle) -> docstring_parser.Docstring:
    try:
        return docstring_parser.parse(text, style)
    except docstring_parser.ParseError:
        return docstring_parser.Docstring()


def _take_notes(parsed: docstring_parser.Docstring) -> dict[str, str]:
    notes = {
        name.strip(): " ".join((each.description or "").split())
        for each in parsed.params
        for name in each.arg_name.split(",")
    }
    parsed.meta = [each for each in parsed.meta if not isinstance(each, DocstringParam)]
    return notes
