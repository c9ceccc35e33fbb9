"""Loading, generating and writing time series."""
