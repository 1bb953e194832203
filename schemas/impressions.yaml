about: >-
  Every impression of the log, once. Configured features follow as further columns, and then `_repeats`:
  an array of the other rows that were delivered for the same impression, or null.
partitioned_by: [day]
# Ids are in no order, so their statistics would cost a quarter of each write and skip no file.
properties: {delta.dataSkippingStatsColumns: time}
columns:
  user_id: [string, Who saw the ad.]
  ad_id: [string, The ad shown. It need not be in `ads`.]
  page_id: [string, The page; `all` in a log without pages.]
  time: [timestamp, When it was shown.]
  click: [int, 0 or 1.]
  impression_id: [string, Null unless configured.]
  weight: [double, Null unless configured.]
  baseline_score: [double, Null unless configured.]
  day: [date, The date of `time` in the configured zone.]
  source: [string, Checksum of the file that the row came from.]
  source_file: [string, That file's path when it was read.]
  source_row: [bigint, The line of a CSV file or the row of a Parquet file; 0 for Delta.]
