"""The file that a node's interpreter is given. A job's runtime has it beside `ddpw_hpc/`."""

if __name__ == "__main__":
    from ddpw_hpc.node.main import main

    main()
