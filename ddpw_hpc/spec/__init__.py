"""Plain values: Platform, JobSpec, states, errors and units."""
