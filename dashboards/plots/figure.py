"""Drawing charts: several as one titled picture, or one as a part of a page."""

import math
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Chart = Callable[[Axes], None]

INK, MUTED, RULE, _EDGE = "#1f2328", "#59636e", "#e9ecef", "#afb8c1"
IN_THE_DARK = {INK: "#e6edf3", MUTED: "#9da7b1", RULE: "#2a3038", _EDGE: "#59636e"}

_WIDTH, _ROW_HEIGHT = 11.0, 3.3  # in inches
_NOTE_WIDTH = 150  # in characters
_PANEL_SIZE, _PANEL_WIDTH = (4.4, 3.1), 62  # which can be read at the width of a phone
_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": _EDGE,
    "axes.grid": True,
    "axes.labelcolor": MUTED,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "font.size": 9.5,
    "grid.color": RULE,
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    "svg.hashsalt": "evenhand",  # the same results give the same file
    "text.color": INK,
    "text.parse_math": False,  # labels and dataset names are anyone's text
    "xtick.color": MUTED,
    "ytick.color": MUTED,
}


def draw(title: str, charts: Sequence[Chart], kind: str = "svg", note: str = "") -> bytes:
    """Return the picture as `kind`, which is "svg" or "png"."""
    columns = 2 if len(charts) == 4 else min(3, len(charts))
    rows = math.ceil(len(charts) / columns)
    with _styled():
        figure = Figure(
            (_WIDTH, 1.1 + 0.15 * len(note) / _NOTE_WIDTH + _ROW_HEIGHT * rows),
            layout="constrained",
        )
        figure.suptitle(title, x=0.005, ha="left", size=14, weight="bold")
        body = figure.subfigures(squeeze=False)[0, 0]
        if note:
            wrapped = "\n".join(textwrap.fill(line, _NOTE_WIDTH) for line in note.splitlines())
            body.suptitle(wrapped, x=0.005, ha="left", size=9.5, c=MUTED)
        for place, chart in enumerate(charts, 1):
            chart(body.add_subplot(rows, columns, place))
        _add_legend(figure, body.axes, _NOTE_WIDTH)
        return _save(figure, kind)


def draw_panel(chart: Chart) -> tuple[bytes, str]:
    """Return one chart as SVG that follows the reader's light or dark theme, and its title."""
    with _styled():
        figure = Figure(_PANEL_SIZE, layout="constrained")
        chart(axes := figure.add_subplot())
        figure.set_figheight(_PANEL_SIZE[1] + 0.2 * _add_legend(figure, [axes], _PANEL_WIDTH))
        svg = _save(figure, "svg", transparent=True).decode()
    dark = ";".join(f"--{light[1:]}:{colour}" for light, colour in IN_THE_DARK.items())
    svg = re.sub(f"(?<=: )({'|'.join(IN_THE_DARK)})", lambda c: f"var(--{c[0][1:]},{c[0]})", svg)
    theme = f"@media (prefers-color-scheme: dark){{svg{{{dark}}}}}</style>"
    return svg.replace("</style>", theme, 1).encode(), axes.get_title("left")


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def _add_legend(figure: Figure, charts: Sequence[Axes], width: int) -> int:
    """Name the lines, in rows of `width` characters, and return how many rows that takes."""
    lines = {str(line.get_gid()): line for axes in charts for line in axes.get_lines()}
    lines.pop("None", None)
    if not lines:
        return 0
    names = [textwrap.fill(name, width - 10) for name in lines]
    across = max(1, min(6, width // (10 + max(map(len, lines)))))
    figure.legend(list(lines.values()), names, loc="outside lower center", ncols=across)
    return math.ceil(sum(1 + name.count("\n") for name in names) / across)


def _save(figure: Figure, kind: str, transparent: bool = False) -> bytes:
    picture, metadata = BytesIO(), {"Date": None, "Creator": None}
    figure.savefig(picture, format=kind, dpi=130, metadata=metadata, transparent=transparent)
    return picture.getvalue()
