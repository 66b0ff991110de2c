"""A report as one HTML file that needs nothing else: no script, no font and no network."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from evenhand.dashboards.plots.figure import IN_THE_DARK, INK, MUTED, RULE, Chart, draw_panel

Cell = str | tuple[str, str]  # the second string goes under the first, in small type

_STYLE = f"""
:root {{ color-scheme: light dark; --ink: {INK}; --muted: {MUTED}; --rule: {RULE}; --paper: #fff }}
@media (prefers-color-scheme: dark) {{ :root {{ --ink: {IN_THE_DARK[INK]};
  --muted: {IN_THE_DARK[MUTED]}; --rule: {IN_THE_DARK[RULE]}; --paper: #0d1117; }} }}
body {{ margin: 2.5rem auto; max-width: 68rem; padding: 0 1rem; color: var(--ink);
  background: var(--paper); font: 16px/1.5 system-ui, sans-serif; overflow-wrap: break-word; }}
h1 {{ margin-bottom: .5rem; line-height: 1.2; }}
h2 {{ margin-top: 2.5rem; }}
p, dl {{ max-width: 50rem; }}
.lead {{ font-size: 1.15rem; }}
figure {{ margin: 1.5rem 0; }}
figcaption {{ font-weight: 600; margin-bottom: .5rem; }}
.charts {{ display: grid; gap: 1rem 2rem; align-items: start;
  grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr)); }}
img {{ width: 100%; max-width: 34rem; }}
dl {{ display: grid; grid-template-columns: fit-content(35%) minmax(0, 1fr); gap: .3rem 1rem; }}
dt {{ color: var(--muted); }}
dd {{ margin: 0; }}
.table {{ overflow-x: auto; margin: 1rem 0 1.5rem; }}
table {{ border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }}
th, td {{ padding: .3rem .7rem; border-bottom: 1px solid var(--rule); text-align: right;
  vertical-align: top; max-width: 16rem; }}
thead th {{ border-bottom-color: var(--muted); }}
.name {{ text-align: left; }}
small {{ display: block; color: var(--muted); font-weight: 400; }}
@media (max-width: 44rem) {{
  body {{ margin-top: 1rem; }}
  table, tbody, thead, dl {{ display: block; }}
  dt {{ float: left; margin-right: .6rem; }}
  dd {{ margin-bottom: .4rem; }}
  tr {{ display: grid; grid-template-columns: repeat(3, minmax(0, 1fr)); gap: .3rem .6rem;
    padding: .5rem 0; border-bottom: 1px solid var(--rule); }}
  th, td {{ padding: 0; border: 0; text-align: left; max-width: none; }}
  th:not(.name) {{ display: none; }}
  .name {{ grid-column: 1 / -1; font-weight: 600; }}
  th.name {{ color: var(--muted); }}
  td:not(.name)::before {{ content: attr(data-label); display: block; color: var(--muted); }}
}}
"""


class HtmlPage:
    def __init__(self, title: str) -> None:
        self._title = escape(title)
        self._parts: list[str] = []

    def heading(self, text: str) -> None:
        self._parts.append(f"<h2>{escape(text)}</h2>")

    def paragraph(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def lead(self, text: str) -> None:
        self._parts.append(f'<p class="lead">{escape(text)}</p>')

    def definitions(self, meanings: Mapping[str, str]) -> None:
        items = (
            f"<dt>{escape(term)}</dt><dd>{escape(text)}</dd>" for term, text in meanings.items()
        )
        self._parts.append(f"<dl>{''.join(items)}</dl>")

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[Cell]], names: int = 1) -> None:
        """Add a table whose first `names` columns say what each row is."""
        body = "\n".join(_row("td", row, headers, names) for row in rows)
        self._parts.append(
            f'<div class="table"><table><thead>{_row("th", headers, headers, names)}</thead>\n'
            f"<tbody>{body}</tbody></table></div>"
        )

    def figure(self, title: str, charts: Sequence[Chart]) -> None:
        """Add charts that stand side by side, or on a phone one under another."""
        images = "".join(
            f'<img alt="{escape(name or title)}" '
            f'src="data:image/svg+xml;base64,{b64encode(picture).decode()}">'
            for picture, name in map(draw_panel, charts)
        )
        caption = f"<figcaption>{escape(title)}</figcaption>" if title else ""
        self._parts.append(f'<figure>{caption}<div class="charts">{images}</div></figure>')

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


def _row(tag: str, cells: Sequence[Cell], headers: Sequence[str], names: int) -> str:
    parts = []
    for column, cell in enumerate(cells):
        text, aside = (cell, "") if isinstance(cell, str) else cell
        # On a phone a row is a card, in which each figure needs its column's name.
        style = ' class="name"' if column < names else f' data-label="{escape(headers[column])}"'
        small = f"<small>{escape(aside)}</small>" if aside else ""
        parts.append(f"<{tag}{style}>{escape(text)}{small}</{tag}>")
    return f"<tr>{''.join(parts)}</tr>"
