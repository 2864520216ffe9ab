"""`nodetide up`: every role on one machine."""
