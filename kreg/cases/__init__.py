"""Where test and tuning cases come from: models, shape tables and edge-case rules."""
