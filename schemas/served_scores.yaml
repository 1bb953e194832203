about: >-
  What the live version gave each recent row before its click was counted.
# With a conversion model, `conversion` follows as in `scores`, and then `conversion_shift` and
# `conversion_standing`.
columns:
  identity: [bigint, "The row's id: a hash of its `impression_id` and ad, or else of its user, ad, page, time, baseline score and features."]
  day: [date, As in `impressions`.]
  is_warm: [boolean, "Whether the ad had had `nightly.warm_after` impressions: in all, or for a frozen model in the window."]
  score: [double, The predicted click probability in the top slot.]
  shift: [double, What the corrections added to its logit.]
  model_version: [string, The version that was live.]
  time: [timestamp, "When the row was shown, as it was scored; null for a score from release 0.6.0 or earlier."]
  standing: [int, "The ad's band of age, its band of impressions and `is_warm`, as three digits; null as for `time`."]
