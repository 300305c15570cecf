"""What a rank does for Lightning and other training libraries."""
