"""From records to verdicts. Only evidence can pass: whatever is unknown is inconclusive."""
