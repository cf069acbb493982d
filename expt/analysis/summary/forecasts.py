"""One forecast of a job from those of its launches."""

import math
from collections.abc import Sequence
from statistics import fmean

from expt.analysis.inference import statistics
from expt.rehearsal.forecast import Forecast


def pooled(forecasts: Sequence[Forecast]) -> Forecast | None:
    """Return their mean, over the launches that know the most. Its interval allows for their
    scatter and for the error that they share."""
    if not forecasts:
        return None
    timed = [one for one in forecasts if one.seconds]
    known = timed or [one for one in forecasts if one.epoch_seconds]
    names = dict.fromkeys(name for one in known for name in one.parts)
    parts = {name: fmean(one.parts.get(name, 0.0) for one in known) for name in names}
    epochs = [one.epoch_seconds for one in known if one.epoch_seconds]
    epoch_seconds = fmean(epochs) if epochs else None
    if not timed:
        return Forecast(None, None, epoch_seconds, parts)
    each = [one.seconds or 0.0 for one in timed]
    seconds = fmean(each)
    least, most = (fmean(one.interval[end] for one in timed if one.interval) for end in (0, 1))
    low, high = statistics.positive_interval(each, statistics.ALPHA, 0.0) or (seconds, seconds)
    bounds = (
        max(seconds - math.hypot(seconds - low, seconds - least), 0.0),
        seconds + math.hypot(high - seconds, most - seconds),
    )
    return Forecast(seconds, bounds, epoch_seconds, parts)
