"""Stated limits. Input past one of them is refused before any fit."""

MAX_SITES = 5_000
MAX_SOURCES = 300
MAX_FEATURES = 1_000
MAX_CATEGORIES = 2_000
MAX_PERIODS = 1_200
MAX_CONFIG_BYTES = 1_000_000
MAX_CSV_BYTES = 1_000_000_000  # of text in one file, which is held in memory while it is converted
MAX_EXCHANGE_BYTES = 100_000_000

MIN_SOURCE_ROWS = 30
MIN_TARGET_ROWS = 10

# Fits use every row. The means behind Γ and scores use at most this many, which leaves a standard error
# near 1.4% of a diagonal entry for a target and 1% for a source.
TARGET_SAMPLE_ROWS = 10_000
SOURCE_SAMPLE_ROWS = 25_000
