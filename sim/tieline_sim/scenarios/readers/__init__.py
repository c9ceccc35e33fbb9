"""Reading time series from CSV, spreadsheet and Parquet tables."""
