"""A daemon's life cycle, metrics, loaded bundles and recordings."""
