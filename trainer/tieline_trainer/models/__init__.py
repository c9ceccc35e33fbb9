"""Neural networks: actors, policies, the coordinator and the global critic."""
