about: Each ad's statistics over the last night's window, without outages and a user's repeats.
columns:
  ad_id: [string, An ad shown in the window.]
  impressions: [bigint, Its rows.]
  clicks: [bigint, Its clicks.]
  users: [bigint, Its distinct users.]
  is_warm: [boolean, It has at least `nightly.warm_after` impressions.]
  counts: [array<float>, As in `nodes`.]
  shown_on: [array<string>, As in `nodes`.]
  night: [date, "The window's last day; null before the first night, when the window is the period of training."]
  model_version: [string, "The version whose page effects gave the expected clicks; after a warm start, its base version."]
