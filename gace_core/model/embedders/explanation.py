"""Why an ad gets its score: what its effect is made of."""

from typing import NamedTuple


class Neighbour(NamedTuple):
    ad_id: str
    contribution: float
    text: str = ""
    impressions: float = 0
    clicks: float = 0


class Word(NamedTuple):
    word: str
    contribution: float
    """What the ad's prior loses if the word is left out."""


class Explanation(NamedTuple):
    """An ad's effect on the logit scale, where 0.1 is about 10% more clicks than average."""

    effect: float
    """The first number of its embedding, and the sum of the other three."""
    content: float
    neighbours: list[Neighbour]
    """The most similar first."""
    own_clicks: float
    words: tuple[Word, ...] = ()
    """In the order of the text. Words work together, so these need not add up to anything."""
