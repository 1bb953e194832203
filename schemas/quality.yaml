about: How good the served scores were, for each day, page and age of ads.
columns:
  day: [date, As in `impressions`.]
  page_id: [string, The page.]
  ads: [string, "`old` for ads that were warm when they were scored, and else `new`."]
  rows: [bigint, The impressions that were measured.]
  clicks: [double, "Their clicks, with weights."]
  auc: [double, Null where they have only one class.]
  log_loss: [double, With weights.]
  calibration: [double, "`predicted` over `clicks`."]
  predicted: [double, The predicted clicks; null for a log with made-up negatives.]
  click_error: [double, "How far chance moves `clicks`: its standard error."]
  model_version: [string, The newest version that scored any of them.]
