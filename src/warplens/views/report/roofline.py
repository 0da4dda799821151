"""Draw a launch's position under the roofs of DRAM bandwidth and of arithmetic. Both axes are logarithmic.

Horizontal positions are percentages, so the picture narrows on a phone while its labels keep their size.
"""

import math

from warplens.timing.roofline import Roofline

_HEIGHT = 200
_TOP = 22


def svg(roofline: Roofline) -> str:
    """Return the picture, or "" for a launch that has no arithmetic or no DRAM traffic."""
    if not (roofline.flops and roofline.dram_bytes):
        return ""
    intensity = math.log10(roofline.flops / roofline.dram_bytes)
    rate = math.log10(roofline.gigaflops)
    roof = math.log10(roofline.peak_gigaflops)
    ridge = roof - math.log10(roofline.peak_gigabytes)
    left = math.floor(min(intensity, ridge) - 1)
    right = math.ceil(max(intensity, ridge) + 1)
    bottom = math.floor(min(rate, roof - ridge + left))

    def x(power: float) -> str:
        return f"{(power - left) / (right - left):.1%}"

    def y(power: float) -> int:
        return round(_TOP + _HEIGHT * (roof - power) / (roof - bottom))

    def line(kind: str, start: tuple[float, float], end: tuple[float, float]) -> str:
        return f'<line class="{kind}" x1="{x(start[0])}" y1="{y(start[1])}" x2="{x(end[0])}" y2="{y(end[1])}"/>'

    base = y(bottom)
    columns = range(left, right + 1, 1 + (right - left) // 7)
    rows = range(bottom, math.floor(roof) + 1)
    parts = [
        line("axis", (left, roof), (left, bottom)) + line("axis", (left, bottom), (right, bottom)),
        line("roof", (left, roof - ridge + left), (ridge, roof)) + line("roof", (ridge, roof), (right, roof)),
        f'<circle cx="{x(intensity)}" cy="{y(rate)}" r="5"><title>This launch</title></circle>',
        *(f'<text x="{x(n)}" y="{base + 16}" text-anchor="middle">{10.0**n:g}</text>' for n in columns),
        *(f'<text x="-6" y="{y(n)}" dy="4" text-anchor="end">{10.0**n:g}</text>' for n in rows),
        '<text x="-52" y="11">GFLOP/s</text>',
        f'<text x="50%" y="{base + 34}" text-anchor="middle">FLOP for each byte of DRAM</text>',
    ]
    return (
        f'<div class="roofline"><svg role="img" aria-label="Roofline" height="{base + 40}">{"".join(parts)}</svg></div>'
    )
