"""Cases, scenarios, rules, observations, the two engines and the simulator service."""
