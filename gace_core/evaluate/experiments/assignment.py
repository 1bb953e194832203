"""Puts users into an experiment's arms."""

from collections.abc import Mapping
from itertools import accumulate

from pyspark.sql import Column
from pyspark.sql import functions as F

from gace_core.errors import InputError
from gace_core.readers.values import NO_USER

PAPERS_SHARES = {"control": 0.1, "treatment": 0.1}


def assign_arm(
    user_id: str | Column, salt: str, shares: Mapping[str, float] = PAPERS_SHARES
) -> Column:
    """Each user's arm, or null outside the experiment or without an id.

    Give each experiment its own salt.
    Any service can repeat it: the first four bytes of SHA-256("salt:user id"), big-endian and
    divided by 2³², fall into the shares in their order.
    """
    if not shares or min(shares.values()) <= 0 or sum(shares.values()) > 1 + 1e-9:
        raise InputError(f"shares must be above 0 and add up to at most 1, unlike {dict(shares)}")
    user = F.col(user_id) if isinstance(user_id, str) else user_id
    known = F.when(F.trim(user.cast("string")) != NO_USER, user.cast("string"))
    digest = F.sha2(F.concat(F.lit(f"{salt}:"), known), 256)
    place = F.conv(F.substring(digest, 1, 8), 16, 10).cast("bigint") / 2**32
    ends = accumulate(shares.values())
    return F.coalesce(*(F.when(place < end, arm) for arm, end in zip(shares, ends, strict=True)))
