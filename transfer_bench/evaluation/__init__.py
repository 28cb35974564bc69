"""`lightning predict`: the module that attacks and scores, and the callbacks that store and show its work."""
