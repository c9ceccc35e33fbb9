"""Code shared by all Tieline processes: messages, sockets, keys and the bundle format."""
