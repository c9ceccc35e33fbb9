"""Search for remedial and preventive actions: the shield."""
