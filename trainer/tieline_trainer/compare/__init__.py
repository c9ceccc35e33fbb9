"""`trainer compare`: variants × seeds at equal budgets, and the report on them."""
