"""The four stages behind scikit-learn's interface. `base.py` has all but what the kind of outcome decides."""
