"""A site's own measurements. An agent that is asked for none never imports this."""
