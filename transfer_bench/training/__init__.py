"""`lightning fit`: the module that trains a classifier, and the callback that stores it."""
