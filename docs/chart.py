"""Renders the README's speedup chart, from figures in performance.md: `python docs/chart.py`."""

from html import escape
from pathlib import Path

CHART_PATH = Path(__file__).with_name("chart.svg")
CHART_WIDTH, LABEL_WIDTH, MAX_BAR_WIDTH, ROW_HEIGHT = 820, 350, 330, 24
FASTER_COLOR, SLOWER_COLOR = "#2a6fb0", "#c8553d"
# The (label, speedup, peer) rows under each heading.
HEADLINES = {
    "Arrays, on two CPU cores": [
        ("Matrices of 3x3 to 9x9", "3.8", "OpenCV"),
        ("Blurs, boxes, medians, morphology, edges", "3.2", "OpenCV"),
    ],
    "Arrays, on an H100": [
        ("Matrices of 3x3 to 9x9", "4.2", "NPP"),
        ("Blurs, boxes, medians, morphology, edges", "3.9", "NPP or CuPy"),
        ("A bank of 16 filters of 9x9", "4.54", "cuDNN, float32"),
    ],
    "Whole commands, on two CPU cores": [
        ("Video frames through a pipe", "6.5", "ffmpeg"),
        ("A TIFF of 1.2 gigapixels", "2.5", "vips"),
        ("One PNG of 24 megapixels", "2.4", "vips"),
        ("A directory of PNGs", "2.5", "OpenCV"),
        ("A directory of JPEGs", "1.7", "OpenCV"),
        ("A directory of JPEG thumbnails", "0.53", "OpenCV"),
        ("One small PNG", "0.21", "GraphicsMagick"),
    ],
}


def render_text(x, row_top, content, attributes=""):
    return f'<text x="{x:.0f}" y="{row_top + 16}" {attributes}>{escape(content)}</text>'


def render_chart():
    """Returns the SVG document."""
    max_speedup = max(float(speedup) for rows in HEADLINES.values() for _, speedup, _ in rows)
    unit_width = MAX_BAR_WIDTH / max_speedup  # of a 1x bar
    elements, y = [], 12
    for heading, rows in HEADLINES.items():
        elements.append(render_text(12, y, heading, 'font-weight="bold"'))
        y += ROW_HEIGHT
        for label, speedup, peer in rows:
            bar_width = float(speedup) * unit_width
            bar_size = f'width="{bar_width:.0f}" height="{ROW_HEIGHT - 6}"'
            color = FASTER_COLOR if float(speedup) >= 1 else SLOWER_COLOR
            elements += [
                render_text(24, y, label),
                f'<rect x="{LABEL_WIDTH}" y="{y + 3}" {bar_size} fill="{color}"/>',
                render_text(LABEL_WIDTH + max(bar_width, unit_width) + 8, y, f"{speedup}x {peer}"),
            ]
            y += ROW_HEIGHT
    baseline_x, y = LABEL_WIDTH + unit_width, y + 4
    elements += [
        f'<path d="M{baseline_x:.0f} 30V{y}" stroke="#222" stroke-dasharray="3"/>',
        render_text(baseline_x, y, "1x: as fast as the peer", 'text-anchor="middle" fill="#555"'),
    ]
    size = f'width="{CHART_WIDTH}" height="{y + ROW_HEIGHT + 8}"'
    start_tag = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([start_tag, f'<rect {size} fill="white"/>', *elements, "</svg>\n"])


if __name__ == "__main__":
    CHART_PATH.write_text(render_chart(), "utf-8")
