"""The answers that an engineer's report needs, as functions of arrays: see docs/analysis.md."""
