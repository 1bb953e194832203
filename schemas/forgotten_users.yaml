about: The users that `forget` has removed, and that `ingest` leaves out.
columns:
  digest: [string, "SHA-256 of the user's id, in hexadecimal."]
