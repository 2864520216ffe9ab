"""All that publishes: node readers, job discovery, schedulers, the spool and the simulator."""
