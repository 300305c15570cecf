"""Running a command where a target's scheduler is."""
