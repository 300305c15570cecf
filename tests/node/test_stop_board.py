"""The file that an agent shares with its ranks."""

CLEAN_UP = """
    from ddpw_hpc.node.common.stop_board import remove_boards_of
    remove_boards_of(int(sys.argv[1]))
"""


def test_an_agent_with_the_same_id_in_another_namespace_keeps_its_board(cluster):
    """The lab's hosts share /dev/shm but not their process ids, as containers may."""
    agent, board = cluster.python("""
        from ddpw_hpc.node.common.stop_board import Board
        out([os.getpid(), Board.create(1).path])
    """)
    cluster.python(CLEAN_UP, agent, host="n1")
    cluster.run("test", "-e", board)
    cluster.python(CLEAN_UP, agent)
    cluster.run("test", "-e", board, code=1)
