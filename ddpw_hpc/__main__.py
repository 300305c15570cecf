"""`python -m ddpw_hpc` is the `ddpw` command."""

from .cli import main

if __name__ == "__main__":
    main()
