about: >-
  Every click event, once.
partitioned_by: [day]
properties: {delta.dataSkippingStatsColumns: time}
# `_repeats` follows, as in `impressions`.
columns:
  impression_id: [string, The impression; null where clicks go by user and ad.]
  user_id: [string, Who clicked; empty unless configured.]
  ad_id: [string, The ad; null unless configured.]
  time: [timestamp, When the click happened.]
  day: [date, The date of `time` in the configured zone.]
  source: [string, As in `impressions`.]
  source_file: [string, As in `impressions`.]
  source_row: [bigint, As in `impressions`.]
