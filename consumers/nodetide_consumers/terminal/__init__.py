"""`nodetide top` and `nodetide job`. Users' text reaches the terminal only through `cells.plain`."""
