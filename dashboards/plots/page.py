"""A report as one HTML file that needs nothing else: no script, no font and no network."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape

from evenhand.dashboards.plots.figure import INK, MUTED, Chart, draw

Cell = str | tuple[str, str]  # the second string goes under the first, in small type

_STYLE = f"""
body {{ margin: 2.5rem auto; max-width: 72rem; padding: 0 1rem; color: {INK}; background: white;
  font: 16px/1.5 system-ui, sans-serif; }}
h1 {{ margin-bottom: .5rem; }}
h2 {{ margin-top: 2.5rem; }}
p {{ max-width: 50rem; }}
img {{ width: 100%; margin: 1rem 0; }}
.table {{ overflow-x: auto; }}
table {{ border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }}
th, td {{ padding: .3rem .55rem; border-bottom: 1px solid #e1e4e8; text-align: right;
  vertical-align: top; white-space: nowrap; }}
thead th {{ border-bottom-color: {MUTED}; }}
.name {{ text-align: left; white-space: normal; }}
small {{ display: block; color: {MUTED}; }}
"""


class HtmlPage:
    def __init__(self, title: str) -> None:
        self._title = escape(title)
        self._parts: list[str] = []

    def heading(self, text: str) -> None:
        self._parts.append(f"<h2>{escape(text)}</h2>")

    def paragraph(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[Cell]], names: int = 1) -> None:
        """Add a table whose first `names` columns say what each row is."""
        body = "\n".join(_row("td", row, names) for row in rows)
        self._parts.append(
            f'<div class="table"><table><thead>{_row("th", headers, names)}</thead>\n'
            f"<tbody>{body}</tbody></table></div>"
        )

    def figure(self, title: str, charts: Sequence[Chart]) -> None:
        picture = b64encode(draw(title, charts)).decode()
        self._parts.append(f'<img alt="{escape(title)}" src="data:image/svg+xml;base64,{picture}">')

    def html(self) -> bytes:
        return "\n".join(
            [
                '<!doctype html>\n<html lang="en"><meta charset="utf-8">',
                '<meta name="viewport" content="width=device-width, initial-scale=1">',
                f"<title>{self._title}</title><style>{_STYLE}</style>",
                f"<h1>{self._title}</h1>",
                *self._parts,
                "</html>\n",
            ]
        ).encode(errors="replace")


def _row(tag: str, cells: Sequence[Cell], names: int) -> str:
    parts = []
    for column, cell in enumerate(cells):
        text, aside = (cell, "") if isinstance(cell, str) else cell
        style = ' class="name"' if column < names else ""
        small = f"<small>{escape(aside)}</small>" if aside else ""
        parts.append(f"<{tag}{style}>{escape(text)}{small}</{tag}>")
    return f"<tr>{''.join(parts)}</tr>"
