"""The comparisons with other tools, as bars in an SVG."""

from html import escape

_PANELS = {  # By the work of their figures.
    "Unchanged rerun, 1,000,000 files": None,
    "First run, 1,000,000 files": None,
    "Those runs: all processes, PSS": "Memory for 1,000,000 files",
    "Closed file to started job, median": None,
}
_WIDTH, _LEFT, _BAR, _ROW = 720, 150, 480, 22


def draw(figures, number):
    parts, y = [], 10
    for work, title in _PANELS.items():
        chosen = [figure for figure in figures if figure.work == work and figure.peer_value]
        if not chosen:
            continue
        bars = {"filecue": chosen[0].value} | {figure.peer: figure.peer_value for figure in chosen}
        title = title or work
        parts.append(f'<text x="10" y="{(y := y + _ROW)}" font-weight="bold">{escape(title)} (less is better)</text>')
        for name, value in sorted(bars.items(), key=lambda bar: bar[1]):
            y += _ROW
            length = max(value / max(bars.values()) * _BAR, 1)
            colour = "#1769aa" if name == "filecue" else "#b0b7bf"
            parts += (
                f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{_LEFT}" y="{y - 13}" width="{length:.0f}" height="16" fill="{colour}"/>',
                f'<text x="{_LEFT + length + 6:.0f}" y="{y}">{number(value)} {chosen[0].unit}</text>',
            )
        y += 12
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}" style="font: 13px sans-serif">'
    return "\n".join((head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"))
