"""`bridgecore bench`: times and memory, beside quality and the papers' way of running."""
