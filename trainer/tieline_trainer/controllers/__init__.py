"""The controller interface, and running controllers through episodes."""
