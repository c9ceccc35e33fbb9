"""Episodes under a case's rules, and their metrics."""
