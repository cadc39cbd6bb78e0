"""The reader of Stata, SPSS and SAS files."""
