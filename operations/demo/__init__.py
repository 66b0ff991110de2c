"""Running a whole system on this machine, as child processes."""
