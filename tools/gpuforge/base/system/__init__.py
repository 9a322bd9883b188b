"""The details of the system behind `console` and `processes`: streams, pipes and signals."""
