"""A Delta source whose true rows are kept in pandas, and whose commits reach several folders."""

from dataclasses import dataclass, field

import pandas as pd


@dataclass
class DeltaStream:
    versions: list[pd.DataFrame] = field(default_factory=list)
    """The rows after each commit."""
    commits: list[tuple[str, pd.DataFrame | None]] = field(default_factory=list)
    """Each one's SQL, and the rows of its view `given`."""

    @property
    def rows(self):
        return self.versions[-1] if self.versions else None

    def append(self, rows):
        sql = "INSERT INTO {}" if self.versions else "CREATE TABLE {} USING delta AS"
        self._commit(f"{sql} SELECT * FROM given", rows, pd.concat([self.rows, rows]))

    def undo_last_commit(self):
        sql = f"RESTORE TABLE {{}} TO VERSION AS OF {len(self.versions) - 2}"
        self._commit(sql, None, self.versions[-2])

    def delete(self, rows):
        sql = f"DELETE FROM {{}} WHERE id IN ({', '.join(map(str, rows['id']))})"
        self._commit(sql, None, self._without(rows))

    def merge(self, updated, deleted):
        sql = (
            "MERGE INTO {} AS log USING given ON log.id = given.id "
            "WHEN MATCHED AND given.goes THEN DELETE "
            "WHEN MATCHED THEN UPDATE SET click = given.click"
        )
        given = pd.concat([updated.assign(goes=False), deleted.assign(goes=True)])
        self._commit(sql, given, pd.concat([self._without(given), updated]))

    def lay_out(self, spark, folder):
        for sql, given in self.commits[self._commits_in(folder) :]:
            if given is not None:
                spark.createDataFrame(given).coalesce(1).createOrReplaceTempView("given")
            spark.sql(sql.format(f"delta.`file://{folder}`")).collect()

    @staticmethod
    def _commits_in(folder):
        return len(list(folder.glob("_delta_log/*.json")))

    def _without(self, rows):
        return self.rows[~self.rows["id"].isin(rows["id"])]

    def _commit(self, sql, given, rows):
        self.commits.append((sql, given))
        self.versions.append(rows)
