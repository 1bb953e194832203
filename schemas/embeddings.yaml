about: >-
  The live embeddings, one for each ad.
columns:
  ad_id: [string, The ad.]
  embedding: [array<float>, Its vector.]
  model_version: [string, "The version that made it, which is the same in all rows."]
  content_hash: [string, "Checksum of the text, attributes and bookings it was made from."]
  is_active: [boolean, Whether the ad is in the catalogue.]
  is_warm: [boolean, Whether the vector holds the ad's own statistics.]
  prior: [array<float>, The vector without the ad's own statistics.]
  statistics_hash: [bigint, "Checksum of the statistics it was made from; 0 for none."]
