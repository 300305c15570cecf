"""Setting up, checking and cleaning targets."""
