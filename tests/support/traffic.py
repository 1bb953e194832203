"""Feeds a log to the judge of outages one period at a time, on arrays."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gace_core.model.live.clock import DAY
from gace_core.model.live.outages import LONGEST_RUN, SLOT, WEEK, Traffic, judged


def traffic_of(log):
    """The log has `page_id`, `time` in microseconds, `shown` and `click`."""
    cells = (
        log.groupby([log["time"] // SLOT * SLOT, "page_id"])[["shown", "click"]].sum().reset_index()
    )
    times = cells["time"].to_numpy()
    return Traffic(
        cells["page_id"].to_numpy(object),
        times,
        times // DAY,
        *cells[["shown", "click"]].to_numpy(float).T,
    )


def outages_in(traffic, first, every, accepts=False):
    """Return the outages that stand after each period from `first` on has been judged."""
    outages = []
    for since in range(first, int(traffic.time.max()) + 1, every):
        is_read = (since - LONGEST_RUN - WEEK <= traffic.time) & (traffic.time < since + every)
        outages = judged(traffic.take(is_read), outages, since, first, 2)
        outages = [replace(outage, is_accepted=accepts) for outage in outages]
    return outages


def simulated_log(random, days, rate, pages):
    """Return slots with 240 expected clicks a day. `pages` gives each page its share."""
    times = np.arange(0, days * DAY, SLOT)
    log = pd.DataFrame({"time": times}).merge(
        pd.Series(pages, name="share").rename_axis("page_id").reset_index(), "cross"
    )
    log["shown"] = random.poisson(240 / rate * log["share"] * SLOT / DAY)
    return log.assign(click=random.binomial(log["shown"], rate)).query("shown > 0")
