"""AC power flow engines: the compiled twin, and pandapower."""
