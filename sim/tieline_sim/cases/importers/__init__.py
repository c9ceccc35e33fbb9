"""Network importers. They depend on pandapower, which is slow to import, so they are only loaded on a cache miss."""
