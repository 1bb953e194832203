about: >-
  Every ad that the catalogue has had, as last described. Configured text and attributes follow,
  and any bids as `_cpc`, `_cpa` and `_cpm`.
  Once the catalogue has been read again, so does `_is_dropped`, which is true for an ad that it no
  longer lists. Without a catalogue the table is empty.
columns:
  ad_id: [string, The ad.]
