"""Speed-up and efficiency against the job's size."""

from expt.report.blocks import Picture
from expt.report.pictures import canvas
from expt.store.scaling import Scaling


def draw(scaling: Scaling | None) -> Picture | None:
    if not (scaling and scaling.sizes[1:]):
        return None
    plot, units = canvas.axes(6, 3.6), [size.units for size in scaling.sizes]
    plot.plot(units, [n / units[0] for n in units], ":", color="gray", label="ideal")
    measured = [size for size in scaling.sizes if size.measured]
    ends = [(x.speedup, x.intervals["speedup"] or (x.speedup, x.speedup)) for x in measured]
    errors = [[abs(value - bounds[side]) for value, bounds in ends] for side in (0, 1)]
    speedups = [size.speedup for size in scaling.sizes]
    cut = len(measured)
    plot.errorbar(units[:cut], speedups[:cut], errors, fmt="o-", capsize=2, label="measured")
    if units[cut:]:
        style = {"color": canvas.PLAIN, "markerfacecolor": "white", "zorder": 1}
        plot.plot(units[cut - 1 :], speedups[cut - 1 :], "o--", label="model", **style)
    for size in scaling.sizes:
        colour = canvas.GOOD if size == scaling.recommended else "black"
        place = {"xytext": (4, -12), "textcoords": "offset points", "color": colour}
        plot.annotate(f"{size.efficiency:.0%}", (size.units, size.speedup), **place)
    plot.set_xscale("log", base=2)
    plot.set_yscale("log", base=2)
    plot.set_xticks(units, map(str, units))
    plot.yaxis.set_major_formatter("{x:g}")
    plot.set(xlabel=scaling.counts, ylabel="speed-up")
    plot.margins(0.1)
    plot.legend(frameon=False)
    caption = "Speed-up with its 95% interval, and each size's efficiency; green is recommended."
    return canvas.finished(plot, "speedup", caption)
