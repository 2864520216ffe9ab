"""No scheduler: the process sessions of this machine."""
