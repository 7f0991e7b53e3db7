"""Markdown tables and the chart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

# For each model, each engine's tokens a second.
Speeds = Mapping[str, Mapping[str, float]]


def figure(value: float) -> str:
    """Three significant digits, or more before the point."""
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def markdown(self) -> str:
        rule = ["---", *["---:"] * (len(self.header) - 1)]
        lines = (f"| {' | '.join(row)} |\n" for row in (self.header, rule, *self.rows))
        return f"### {self.title}\n\n{''.join(lines)}"


COLOURS = ["#c2410c", "#64748b", "#a8b3c2", "#334155"]
LABELS_WIDTH, PANEL_WIDTH, LONGEST_BAR, BAR_HEIGHT, TOP = 250, 300, 240, 15, 64


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(text)}</text>'


def _bar(x: float, y: float, width: float, colour: str, label: str) -> str:
    box = f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR_HEIGHT - 2}" fill="{colour}"/>'
    return box + _text(x + width + 5, y + BAR_HEIGHT - 4, label)


def chart(panels: Mapping[str, Speeds]) -> str:
    """An SVG with a panel of bars for each kind of speed. Each model's bars are scaled to its fastest engine."""
    models = next(iter(panels.values()))
    names = dict.fromkeys(engine for engines in models.values() for engine in engines)
    colours = dict(zip(names, COLOURS, strict=False))
    group_height = (len(colours) + 1) * BAR_HEIGHT
    width, height = LABELS_WIDTH + len(panels) * PANEL_WIDTH, TOP + len(models) * group_height

    parts = [f'<rect width="{width}" height="{height}" fill="white"/>']
    for index, (engine, colour) in enumerate(colours.items()):
        parts.append(_bar(LABELS_WIDTH + 130 * index, 10, BAR_HEIGHT, colour, engine))
    for row, model in enumerate(models):
        parts.append(_text(LABELS_WIDTH - 10, TOP + (row + 0.5) * group_height - 4, model, 'text-anchor="end"'))
    for column, (title, speeds) in enumerate(panels.items()):
        x = LABELS_WIDTH + column * PANEL_WIDTH
        parts.append(_text(x, TOP - 12, title, 'font-weight="bold"'))
        for row, engines in enumerate(speeds.values()):
            for index, (engine, speed) in enumerate(engines.items()):
                y, length = TOP + row * group_height + index * BAR_HEIGHT, LONGEST_BAR * speed / max(engines.values())
                parts.append(_bar(x, y, length, colours[engine], figure(speed)))

    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, *parts, "</svg>\n"])
