"""An advertiser's account whose true rates are known, and which spends as it is told."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gace_core.advice.forecast import Evidence
from gace_core.model.live.clock import DAY
from gace_core.model.live.conversion_days import Series
from gace_core.model.live.delays import BINS, Delay, place_of
from gace_core.model.live.usual_delays import Latest, Pairs
from gace_core.storage.formats import RECORD_WEEKS

FIRST_DAY, WINDOW, MOST_DAYS = pd.Timestamp("2025-03-01"), 7, 120
CLICK_RATE, CONVERSION_RATE, PRICE, ORDER_VALUE = 0.02, 0.05, 0.5, 40
AT_ONCE = np.eye(WINDOW + 1)[0]
# Conversions that come 2.5 days late on average.
LATE = np.diff(-np.expm1(-np.r_[0, np.arange(WINDOW + 1) + 0.5] / 2.5))
LATE /= LATE.sum()


@dataclass(frozen=True)
class Kind:
    """The spreads are standard deviations of logarithms, between the ads of one group."""

    click_spread: float = 0.25
    price_spread: float = 0
    """Of an impression's price. With `by_click`, of a click's."""
    by_click: bool = False
    conversion_spread: float | None = None
    """None for an account without conversions."""
    value_spread: float | None = None
    wear: str = ""
    """With `slow`, each ad loses its own share a week. With `sudden`, leaders lose 60% at once."""
    delays: tuple[float, ...] = tuple(AT_ONCE)
    dated_by_conversion: bool = False
    main_share: float | None = None
    """The share of its group's budget that the platform gives to one ad."""
    power: float = 1
    """Results grow with the budget to this power."""
    spending_spread: float = 0.2
    """Of an ad's spending from day to day."""
    has_young: bool = False
    """Whether each group's last ad is five days old at the first advice."""


class Account:
    """Its first report covers `past_days`. After that, it gets one each week."""

    def __init__(self, kind, weekly_clicks, seed, groups=8, size=5, past_days=35):
        self.kind, self.random, count = kind, np.random.default_rng(seed), groups * size
        self.group, self.past_days = np.arange(count) // size, past_days
        self.usual = weekly_clicks * PRICE

        def spread(deviation):
            return self.random.lognormal(0, deviation or 0, count)

        def of_groups(deviation):
            return self.random.lognormal(0, deviation, groups)[self.group]

        self.click_rate = CLICK_RATE * of_groups(0.3) * spread(kind.click_spread)
        self.price = of_groups(0.3) * spread(kind.price_spread) * PRICE
        self.conversion_rate = CONVERSION_RATE * of_groups(0.3) * spread(kind.conversion_spread)
        self.value = ORDER_VALUE * of_groups(0.3) * spread(kind.value_spread)
        self.appeal = self._appeal(size)
        self.good_days = self.random.lognormal(0, 0.08, (2, groups, MOST_DAYS))[:, self.group]
        self.dear_days = self.random.lognormal(0, 0.05, (count, MOST_DAYS))
        self.budgets = self.usual * spread(0.2)
        if kind.main_share:
            rest = (1 - kind.main_share) / (size - 1)
            self.budgets *= size * np.where(np.arange(count) % size, rest, kind.main_share)
        self.is_young = kind.has_young & (np.arange(count) % size == size - 1)
        self.days, self.report_ends = [], []
        for day in range(past_days):
            self._run_day(self.budgets * ~(self.is_young & (day < past_days - 5)))
        self.report_ends.append(past_days)

    def _appeal(self, size):
        count, days = len(self.group), np.arange(MOST_DAYS)
        if self.kind.wear == "slow":
            return np.exp(-self.random.exponential(0.05, count)[:, None] * days / 7)
        appeal = np.ones((count, MOST_DAYS))
        if self.kind.wear == "sudden":
            leaders = self.click_rate.reshape(-1, size).argmax(axis=1) + np.arange(0, count, size)
            falls = self.past_days + self.random.integers(-14, 35, len(leaders))
            appeal[leaders] = np.where(days >= falls[:, None], 0.4, 1)
        return appeal

    def _bought(self, weekly_budgets, day):
        """Return the impressions that a day buys, and their click rate."""
        rate = self.click_rate * self.appeal[:, day] * self.good_days[0, :, day]
        price = self.price * self.dear_days[:, day]
        per_impression = price * (rate if self.kind.by_click else CLICK_RATE)
        return self.usual * (
            weekly_budgets / self.usual
        ) ** self.kind.power / 7 / per_impression, rate

    def true_results(self, weekly_budgets):
        """Return what each ad would bring of the account's goal in the next week."""
        results = 0
        for day in range(len(self.days), len(self.days) + 7):
            clicks = np.multiply(*self._bought(weekly_budgets, day))
            converts = self.kind.conversion_spread is not None
            results += clicks * (
                self.conversion_rate * self.good_days[1, :, day] if converts else 1
            )
        return results * (1 if self.kind.value_spread is None else self.value)

    def _run_day(self, weekly_budgets):
        random, day, spread = self.random, len(self.days), self.kind.spending_spread
        spent = weekly_budgets * random.lognormal(-(spread**2) / 2, spread, len(self.group))
        bought, rate = self._bought(spent, day)
        shown = random.poisson(bought)
        clicks = random.binomial(shown, rate)
        due = bought * (rate if self.kind.by_click else 1)
        cost = spent / 7 * (clicks if self.kind.by_click else shown) / due.clip(min=1e-12)
        orders = random.binomial(clicks, self.conversion_rate * self.good_days[1, :, day])
        value = self.value * random.gamma(3 * orders.clip(min=1)) / (3 * orders.clip(min=1))
        arrivals = random.multinomial(orders, self.kind.delays)
        self.days.append((shown, clicks, cost, value, arrivals))

    def run_week(self, weekly_budgets):
        self.budgets = weekly_budgets
        for _ in range(7):
            self._run_day(weekly_budgets)
        self.report_ends.append(len(self.days))

    def report(self, end=None):
        """Return the report of the days before `end`, as the platform showed it then."""
        end = end or len(self.days)
        shown, clicks, cost, value, arrivals = (
            np.array(one)[:end] for one in zip(*self.days, strict=True)
        )
        day, ad = np.indices(shown.shape)
        if self.kind.dated_by_conversion:
            lags = range(WINDOW + 1)
            orders = sum(np.pad(arrivals[..., lag], ((lag, 0), (0, 0)))[:end] for lag in lags)
        else:
            orders = arrivals.cumsum(axis=2)[day, ad, (end - 1 - day).clip(max=WINDOW)]
        columns = {"ad": ad, "day": day, "impressions": shown, "clicks": clicks, "cost": cost}
        columns |= {"conversions": orders, "value": orders * value}
        rows = pd.DataFrame({name: figures.T.ravel() for name, figures in columns.items()})
        rows = rows.assign(group=self.group[rows["ad"]]).query("impressions + conversions > 0")
        unused = ["conversions"] * (self.kind.conversion_spread is None)
        return rows.drop(columns=unused + ["value"] * (self.kind.value_spread is None))

    def evidence(self):
        """Do on arrays what a refresh does to export the reports' totals."""
        cells, end = self.report().drop(columns="group"), len(self.days)
        if "conversions" in cells:
            cells = self._with_known_conversions(cells, end)
        cells = cells.assign(page_id="", day=FIRST_DAY + pd.to_timedelta(cells["day"], "D"))
        ads = pd.DataFrame({"group": self.group, "prior": 0.0, "conversion_prior": 0.0})
        return Evidence(ads.assign(is_draft=False, is_strange=False), cells, 0.1, 0.1)

    def _with_known_conversions(self, cells, end):
        day, ad, clicks = (cells[name].to_numpy() for name in ("day", "ad", "clicks"))
        rows, lags = np.arange(len(cells)), end - 1 - day
        if self.kind.dated_by_conversion:
            series = Series(ad, day, clicks, cells["conversions"].to_numpy())
            found = series.likeliest_lags(WINDOW, 1)
            by_lag = clicks[:, None] * series.per_click(found, series.conversions)
            ends = np.arange(1, end + 1)
        else:
            by_lag = np.array([one[-1] for one in self.days]).cumsum(axis=2)[day, ad]
            ends = np.array(self.report_ends)

        def shown_at(report_end):
            return by_lag[rows, (report_end - 1 - day).clip(0, WINDOW)]

        pairs = [
            [at, (first - 1 - at) * DAY, (second - 1 - at) * DAY]
            + [shown_at(one)[day == at].sum() for one in (first, second)]
            for first, second in zip(ends[-15:], ends[-15:][1:], strict=False)
            for at in range(max(0, first - WINDOW), first)
        ]
        pairs, is_recent = np.reshape(pairs, (-1, 5)), (lags < WINDOW + 14) & (clicks > 0)
        latest = Latest(*(one[is_recent] for one in (ad, lags * DAY, clicks, shown_at(end))))
        delay = Delay.of_reports(
            WINDOW * DAY, pairs[:, 0], Pairs(pairs[:, 1:3], pairs[:, 3:]), latest
        )
        values = (cells["value"] / cells["conversions"]).fillna(0) if "value" in cells else None
        first_report = ends[ends.searchsorted(day, "right")]
        for week in range(RECORD_WEEKS + 1):
            then, suffix = end - 7 * week, f"_{week}" * bool(week)
            report_end = np.maximum(ends[ends <= then].max(initial=0), first_report)
            watched, age = (delay.maturity((one - 1 - day) * DAY) for one in (report_end, then))
            share = np.minimum(age / watched, 1)
            cells[f"conversions{suffix}"] = shown_at(report_end) * share
            cells[f"judged_clicks{suffix}"] = clicks * watched * share
            if values is not None:
                cells[f"value{suffix}"] = cells[f"conversions{suffix}"] * values
        places = place_of(lags * DAY, delay.window)
        return cells.assign(doubt=np.interp(places, range(BINS + 1), delay.doubts))
