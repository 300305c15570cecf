"""The script that a node's interpreter runs. In a job's runtime, it lies beside `ddpw_hpc/`."""

if __name__ == "__main__":
    from ddpw_hpc.node.main import main

    main()
