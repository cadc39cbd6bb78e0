"""The reader of CSV and other delimited text."""
