"""ZeroMQ sockets and CURVE keys."""
