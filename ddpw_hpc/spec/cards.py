"""Small HTML tables for notebooks. They inherit the page's colours, and escape all content."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape

_CELL = 'style="text-align:left;vertical-align:top;white-space:pre-wrap"'


def card(title: str, rows: Mapping[str, object]) -> str:
    """Return an HTML table of names and values, leaving out the rows whose value is empty."""
    shown = ((name, str(value)) for name, value in rows.items() if value not in (None, ""))
    body = "".join(
        f"<tr><th {_CELL}>{escape(name)}</th><td {_CELL}>{escape(value)}</td></tr>"
        for name, value in shown
    )
    # These classes keep MathJax from reading what is between two dollar signs.
    return (
        '<table class="tex2jax_ignore mathjax_ignore"><caption style="text-align:left">'
        f"<b>{escape(title)}</b></caption>{body}</table>"
    )
