"""Run a verb where the data live: on files, on Dask or in a database."""
