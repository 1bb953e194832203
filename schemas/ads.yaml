about: >-
  Every ad that the catalogue has had, as last described, with any bids as `_cpc`, `_cpa` and
  `_cpm`. Once the catalogue has been read again, `_is_dropped` marks the ads that it no longer
  lists.
columns:
  ad_id: [string, The ad.]
