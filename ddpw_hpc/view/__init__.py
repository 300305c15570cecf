"""A job's view of its project: frozen code and configuration, among links to everything else.

Any Python that a job starts loads `calls`, `imports` and the modules that they import. Those use
only the standard library and each other, so that they load quickly and without the rest of ddpw.
"""
