"""The sample level: subgroups, the trajectory and the tests of what drives them."""
