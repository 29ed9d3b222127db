"""Tables in and out: CSV, TSV, xlsx and DataFrames."""
