"""Programs to copy from. Without this file, an installed package of the same name would win."""
