about: >-
  Every clicked row of the log with the conversions that it led to, where there are conversions.
  It is made from `impressions` and `conversions` alone. The log's features follow.
partitioned_by: [day]
properties: {delta.dataSkippingStatsColumns: time}
columns:
  identity: [bigint, As in `served_scores`.]
  repeat: [int, How many earlier clicks its user gave this ad on this day.]
  impression_id: [string, As in `impressions`.]
  user_id: [string, As in `impressions`.]
  ad_id: [string, As in `impressions`.]
  page_id: [string, As in `impressions`.]
  time: [timestamp, When the ad was shown.]
  clicked_at: [timestamp, The time of a click that came as a later event.]
  clicks: [int, "1, or a total's clicks. A total with conversions has at least 1."]
  weight: [double, "The configured weight, or 1."]
  readings: ["array<struct<time:timestamp,conversions:double,value:double,watched:bigint>>", "What was known of its conversions at each time, the earliest first: how many there were so far, and their mean value. A report's reading has `watched`, the microseconds from the row to the report's last period."]
  day: [date, As in `impressions`.]
