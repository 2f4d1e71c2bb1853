"""Predicting a patient's class, number or survival from the distances between samples.

`features` turns distances into coordinates, without any label. `ridge` fits many labellings of those at once, as
`targets` encode them. `folds` says who is held out and how labels may be shuffled, and `validation` puts it together.
"""
