"""One YAML file per Delta table: the source of its columns in code and manual."""
