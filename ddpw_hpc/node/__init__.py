"""What runs on a compute node. It needs only the standard library and cloudpickle."""
