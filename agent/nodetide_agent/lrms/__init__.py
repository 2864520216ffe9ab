"""What the LRMS description needs from outside a snapshot."""
