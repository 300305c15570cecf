"""The parts that several of a job's processes use."""
