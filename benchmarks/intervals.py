"""How often the backtest's interval excludes zero for two equally good arms, with few, uneven ads.

    python -m benchmarks intervals

Each arm knows each ad's effect with an error of its own. An ad's impressions are log-normal.
"""

import gace_core
from tests.support.intervals import false_alarms

if __name__ == "__main__":
    session = gace_core.start_spark()
    for count in (10, 30, 300):
        rates = (
            f"{false_alarms(session, count, spread):.1%} at σ = {spread}" for spread in (0.5, 1.5)
        )
        print(f"{count} ads: {', '.join(rates)}", flush=True)
