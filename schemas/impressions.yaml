about: >-
  Every impression of the log, once. Further configured columns and the features follow.
  `_clicked_at` is the time of the first click event, if there are such events.
partitioned_by: [day]
# Ids are in no order, so their statistics would cost a quarter of each write and skip no file.
properties: {delta.dataSkippingStatsColumns: time}
# `_repeats` follows: an array of the other rows that were delivered for the same impression, or
# null. With `latest_by` there is also `_latest` and, for totals, `_breakdown`.
columns:
  user_id: [string, "Who saw the ad; empty if unknown."]
  ad_id: [string, The ad shown. It need not be in `ads`.]
  page_id: [string, The page; `all` in a log without pages.]
  time: [timestamp, When it was shown.]
  click: [int, "0 or 1; in a log of totals, the number of clicks."]
  impression_id: [string, "As configured, or null."]
  weight: [double, "As configured, or null."]
  baseline_score: [double, "As configured, or null."]
  day: [date, The date of `time` in the configured zone.]
  source: [string, Checksum of the file that the row came from.]
  source_file: [string, That file's path when it was read.]
  source_row: [bigint, The line of a text file or the row of any other; 0 for a table.]
