"""Judgements on fitted models: scores, baselines, drift and the promotion gate."""
