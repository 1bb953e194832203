"""The keys that earlier releases had. Stored manifests still hold them."""

# Each section and key, with what now holds in its place.
REMOVED_KEYS = {
    ("training", "checkpoint_seconds"): "training saves its state every two minutes",
    ("vgae", "averaged_steps"): "the encoder's weights are not averaged",
    ("ctr", "averaged_steps"): "the CTR model's weights are averaged over 30 steps",
    ("ctr", "max_user_buckets"): "users are hashed into at most 4,194,304 rows",
}
