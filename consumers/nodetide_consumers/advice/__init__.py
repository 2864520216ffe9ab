"""How a job went, and what to ask for next time. All of it is pure."""
