"""The domain model: grids, cases, scenarios, action spaces and observations."""
