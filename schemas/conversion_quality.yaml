about: How good the served conversion scores were, for each day of clicks, page and age of ads.
columns:
  day: [date, The day on which the ads were shown.]
  page_id: [string, The page.]
  ads: [string, As in `quality`.]
  clicks: [double, "The clicks that were measured, with weights."]
  maturity: [double, "The share of their conversions that has had the time to arrive."]
  conversions: [double, "The conversions that have arrived, with weights."]
  predicted: [double, The conversions that were predicted to have arrived by now.]
  calibration: [double, "`predicted` over `conversions`."]
  auc: [double, Null where there is only one class.]
  log_loss: [double, With weights.]
