"""Parts of the Newton-Raphson solver: block linear algebra, and the optional generator controls."""
