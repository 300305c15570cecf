"""Running commands on this machine and over SSH."""
