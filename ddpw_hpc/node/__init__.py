"""The processes of a running job. They need only the standard library and two small libraries."""
