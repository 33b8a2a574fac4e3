"""What every layer needs of the machine: files, memory limits, threads and Dask, and Ctrl-C."""
