about: >-
  Every ad's vector as it was known at each time. Only changes are written, so read it with
  `join_as_of`.
partitioned_by: [model_version, kind]
columns:
  ad_id: [string, The ad.]
  valid_from: [timestamp, A midnight or a refresh. The ad's statistics in the vector are all from before it.]
  model_version: [string, "Join on one version only; after a warm start, its base version."]
  embedding: [array<float>, The vector.]
  kind: [string, "`cold`: without the ad's statistics, once per content. `daily`: what a night or a backfill changed, which wins a tie in `valid_from`. `refresh`: what any other update changed."]
  night: [date, The night that the row belongs to.]
  content_hash: [string, As in `embeddings`.]
  neighbours: [array<int>, "Of a newly placed ad: its edges, as `ad_index` in the version's `nodes/`; -1 for none."]
  weights: [array<float>, Their weights.]
  statistics_hash: [bigint, As in `embeddings`.]
