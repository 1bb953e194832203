"""The users of an export. Between nights, only those with other rows get new histories."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame

from gace_core.batch.histories import with_histories
from gace_core.model.features.space import field_columns
from gace_core.model.manifest import Manifest
from gace_core.model.rankers.behaviour import reads_behaviour
from gace_core.serve.pointer import RECENT_USERS
from gace_core.spark.timeline import last_instant
from gace_core.spark.visitors import is_identified
from gace_core.storage.formats import fingerprint
from gace_core.training.ctr.examples import with_profiles
from gace_core.update.exported_rows import ad_key
from gace_core.update.exported_totals import FORGOTTEN
from gace_core.update.log_changes import Changes
from gace_core.update.target import Target
from gace_core.warehouse.log_rows import read_log
from gace_core.warehouse.state import State

# All histories are written anew once files of this share of the log have come or gone.
MOST_ALTERED_SHARE = 0.25


@dataclass(frozen=True)
class UserFile:
    key: str
    rows: Callable[[], DataFrame]
    made_from: list[object]
    since: int | None = None
    """If it holds only the users with other rows, the cutoff of the other users' histories."""


def user_files(
    target: Target,
    state: State,
    vectors: Callable[[], DataFrame],
    vectors_made_from: object,
    is_live: bool,
) -> Iterator[UserFile]:
    manifest, tables = target.manifest, user_tables(target.manifest)
    if "impressions" in tables and manifest.live_statistics and is_live:
        changes = since_all_histories(target, state)
        assert changes.before
        then = changes.before.counted.cutoff
        of_all = fingerprint(state.done["histories"], changes.before)
        yield UserFile("users", lambda: user_rows(vectors(), target, then), [of_all])
        if changes.altered or then != target.cutoff:
            yield UserFile(
                RECENT_USERS,
                lambda: user_rows(vectors(), target, target.cutoff, changes.touched("user_id")),
                [of_all, changes.after],
                since=then,
            )
    elif tables:
        cutoff = target.cutoff if manifest.live_statistics else None
        of_histories = [vectors_made_from, cutoff] if "impressions" in tables else []
        made_from: list[object] = [target.warehouse.states(*tables), of_histories]
        yield UserFile("users", lambda: user_rows(vectors(), target, cutoff), made_from)


def user_tables(manifest: Manifest) -> list[str]:
    """The tables that `user_rows` reads; none if the model knows a user by the id alone."""
    trained = manifest.configuration
    if not manifest.ctr:
        return []
    profiles = ["users"] if field_columns(trained.users) else []
    return [*profiles, "impressions"] if reads_behaviour(trained.ctr.model) else profiles


def user_rows(
    vectors: DataFrame, target: Target, cutoff: int | None, users: DataFrame | None = None
) -> DataFrame:
    """Each user's fields and, for a sequence model, behaviour before `cutoff` or the log's end."""
    spark, warehouse, manifest = target.spark, target.warehouse, target.manifest
    trained = manifest.configuration
    if users is None:
        tables = [warehouse.table(name).read(spark) for name in user_tables(manifest)]
        users = tables[0].select("user_id").union(tables[-1].select("user_id"))
    users = with_profiles(users.where(is_identified()).distinct(), warehouse, trained)
    if not reads_behaviour(trained.ctr.model):
        return users
    log = read_log(spark, trained, warehouse)
    ads, end = vectors.select("ad_id", ad_key().alias("ad_index")), cutoff or last_instant(log) + 1
    return with_histories(
        users, log, ads, trained.ctr.history, manifest.require_ctr().features, end
    )


def since_all_histories(target: Target, state: State) -> Changes:
    """Return the changes since the live export got all users' histories, which may be now."""
    tables = target.warehouse.states("users")
    of_all = fingerprint(
        target.manifest.version, str(target.night), tables, state.done.get(FORGOTTEN)
    )
    changes = Changes.since(
        state.histories if state.done.get("histories") == of_all else None, target
    )
    if changes.before and changes.altered_share <= MOST_ALTERED_SHARE:
        return changes
    state.histories = changes.after.model_copy(update={"ad_files": []})
    state.done["histories"] = of_all
    return replace(changes, before=state.histories)
