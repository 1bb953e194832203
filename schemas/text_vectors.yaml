about: One vector per distinct text and text model.
columns:
  model: [string, The sentence model's name.]
  revision: [string, "Its hub commit, or the checksum of its folder."]
  text_hash: [string, SHA-256 of the text.]
  vector: [array<float>, Unit length.]
