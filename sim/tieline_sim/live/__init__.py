"""The simulator as a service: it serves observations to agents, applies their actions and shows the grid."""
