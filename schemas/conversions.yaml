about: >-
  Every conversion event, once.
partitioned_by: [day]
properties: {delta.dataSkippingStatsColumns: time}
# `conversion_id` follows if it is named, and `_repeats` as in `impressions`.
columns:
  impression_id: [string, The impression; null where conversions go by user and ad.]
  user_id: [string, Who converted; empty if unknown.]
  ad_id: [string, The ad; null unless configured.]
  time: [timestamp, When the conversion happened.]
  value: [double, What it was worth; null if unknown.]
  day: [date, The date of `time` in the configured zone.]
  source: [string, As in `impressions`.]
  source_file: [string, As in `impressions`.]
  source_row: [bigint, As in `impressions`.]
