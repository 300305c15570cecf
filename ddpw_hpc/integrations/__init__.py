"""Ways in for programs that were written for other tools. Each needs only its own library."""
