"""The job folder's format, and source snapshots."""
