"""The far end of an SSH session. It runs on a login node or a host, with no library installed."""
