about: >-
  Every impression of the log, once. Where the log has them, `count` (a row's impressions) and
  `request_id` follow, then the configured features, and then `_repeats`:
  an array of the other rows that were delivered for the same impression, or null. With `latest_by`
  it has `_latest` and, for totals, `_breakdown`. With `clicks` it has `_clicked_at`, the time of the
  impression's first click event.
partitioned_by: [day]
# Ids are in no order, so their statistics would cost a quarter of each write and skip no file.
properties: {delta.dataSkippingStatsColumns: time}
columns:
  user_id: [string, Who saw the ad; empty in a log without users.]
  ad_id: [string, The ad shown. It need not be in `ads`.]
  page_id: [string, The page; `all` in a log without pages.]
  time: [timestamp, When it was shown.]
  click: [int, "0 or 1; in a log of totals, the number of clicks."]
  impression_id: [string, Null unless configured.]
  weight: [double, Null unless configured.]
  baseline_score: [double, Null unless configured.]
  day: [date, The date of `time` in the configured zone.]
  source: [string, Checksum of the file that the row came from.]
  source_file: [string, That file's path when it was read.]
  source_row: [bigint, The line of a text file or the row of any other; 0 for a table.]
