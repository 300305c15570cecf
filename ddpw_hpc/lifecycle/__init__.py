"""How attempts, trials and jobs end, and whether another attempt follows."""
