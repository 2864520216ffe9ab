"""What a job is, what it holds and what it used. All of it is pure, and no other module works these out."""
