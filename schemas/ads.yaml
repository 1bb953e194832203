about: The catalogue as last read, one row per ad. Configured text and attributes follow. Without a catalogue it is empty.
columns:
  ad_id: [string, The ad.]
