"""Search over the action space on the twin: action costs, action space reduction and the greedy baseline."""
