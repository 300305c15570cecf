"""The script that a node's interpreter runs. In a job's runtime, it lies beside `ddpw_hpc/`."""

if __name__ == "__main__":
    import gc

    gc.disable()  # Collecting garbage would add a sixth to the time of these imports.
    from ddpw_hpc.node.main import main

    gc.freeze()
    gc.enable()
    main()
