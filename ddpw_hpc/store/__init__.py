"""The formats on disk: job folders, snapshots, the runtime and the ledger of leases."""
