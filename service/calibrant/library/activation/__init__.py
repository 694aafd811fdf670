"""The check before any automatic activation: may a new version replace the active one?

Each rule looks for one ordinary slip, and gives its reason or None. A retrained classifier has
other scores and another map, so neither is evidence of a slip. What a retrain keeps is the rate of
the outcome, the rough quality and scale of the scores, and the segments that callers send.
"""
