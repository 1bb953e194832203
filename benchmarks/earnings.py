"""How often the report's interval holds the true gain of an order, in 40 simulated logs.

python -m benchmarks earnings

The exposures are fitted and the gains estimated as in a backtest. No model is trained: both rankers
are the true rates with an error for each ad.
"""

import pandas as pd

from gace_core.evaluate.results import COUNTERS
from gace_core.spark.embedded import start_embedded
from tests.support.listings import Listings

LOGS = 40


def main() -> None:
    spark, records = start_embedded(), []
    for seed in range(LOGS):
        listings = Listings(seed)
        earnings = listings.estimated(spark)
        assert earnings
        own, theirs = listings.true_gains("gace"), listings.true_gains(COUNTERS)
        for earned in earnings.earned:
            name = earned.measure
            truths = {
                "gace": own[name],
                "counters": theirs[name],
                "gace_over_counters": (1 + own[name]) / (1 + theirs[name]) - 1,
            }
            for order, truth in truths.items():
                gain = getattr(earned, order)
                records.append(
                    {"measure": name, "order": order, "true": truth, "estimated": gain.gain}
                    | {"margin": (gain.high - gain.low) / 2, "held": gain.low <= truth <= gain.high}
                )
    print(pd.DataFrame(records).groupby(["measure", "order"]).mean().round(4).to_string())


if __name__ == "__main__":
    main()
