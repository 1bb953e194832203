about: The live embeddings. One row per ad, and one `model_version` in any snapshot.
columns:
  ad_id: [string, The ad.]
  embedding: [array<float>, Its vector.]
  model_version: [string, The folder under `models/` that made it.]
  content_hash: [string, "Checksum of the text, attributes and bookings it was made from."]
  is_active: [boolean, Whether the ad is in the catalogue.]
  is_warm: [boolean, Whether the vector holds the ad's own statistics.]
  prior: [array<float>, The vector without the ad's own statistics. A CTR model with live statistics reads this one.]
  statistics_hash: [bigint, "Checksum of the statistics it was made from; 0 for none."]
