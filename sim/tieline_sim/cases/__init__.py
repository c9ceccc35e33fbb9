"""Loading and storing cases, and partitioning them into regions."""
