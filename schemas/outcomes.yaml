about: >-
  Every clicked row of the log, with the conversions that it led to. The log's features follow.
partitioned_by: [day]
properties: {delta.dataSkippingStatsColumns: time}
columns:
  identity: [bigint, As in `served_scores`.]
  repeat: [int, How many earlier clicks its user gave this ad on this day.]
  impression_id: [string, As in `impressions`.]
  user_id: [string, As in `impressions`.]
  ad_id: [string, As in `impressions`.]
  page_id: [string, As in `impressions`.]
  time: [timestamp, As in `impressions`.]
  clicked_at: [timestamp, The time of a click that came as a later event.]
  clicks: [int, "1, or a total's clicks. A total with conversions has at least 1."]
  weight: [double, "The configured weight, or 1."]
  # The earliest comes first. A report's reading has `watched`, the microseconds from the row to the
  # report's last period.
  readings: ["array<struct<time:timestamp,conversions:double,value:double,watched:bigint>>", "For each `time` at which more became known: its `conversions` so far, and their mean `value`."]
  day: [date, As in `impressions`.]
