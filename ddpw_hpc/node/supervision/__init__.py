"""The processes above the agent, which start it and outlive it."""
