"""Draw a launch's position under the roofs of DRAM bandwidth and of arithmetic. Both axes are logarithmic."""

import math

from warplens.timing.roofline import Roofline

_LEFT = 70
_WIDTH = 480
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
        return f"{_LEFT + _WIDTH * (power - left) / (right - left):.0f}"

    def y(power: float) -> str:
        return f"{_TOP + _HEIGHT * (roof - power) / (roof - bottom):.0f}"

    base = _TOP + _HEIGHT
    parts = [
        f'<g fill="none" stroke="currentColor"><path opacity=".4" d="M{_LEFT} {_TOP}V{base}h{_WIDTH}"/>',
        f'<path stroke-width="2" d="M{_LEFT} {y(roof - ridge + left)}L{x(ridge)} {_TOP}H{x(right)}"/></g>',
        f'<circle cx="{x(intensity)}" cy="{y(rate)}" r="5"><title>This launch</title></circle>',
        *(f'<text x="{x(n)}" y="{base + 14}" text-anchor="middle">{10.0**n:g}</text>' for n in range(left, right + 1)),
        *(
            f'<text x="{_LEFT - 6}" y="{y(n)}" dy="4" text-anchor="end">{10.0**n:g}</text>'
            for n in range(bottom, math.floor(roof) + 1)
        ),
        '<text x="4" y="11">GFLOP/s</text>',
        f'<text x="{_LEFT + _WIDTH // 2}" y="{base + 30}" text-anchor="middle">FLOP for each byte of DRAM</text>',
    ]
    size = f'viewBox="0 0 {_LEFT + _WIDTH + 30} {base + 36}" width="{_LEFT + _WIDTH + 30}" style="max-width:100%"'
    return f'<svg role="img" aria-label="Roofline" {size} fill="currentColor" font-size="11">{"".join(parts)}</svg>'
