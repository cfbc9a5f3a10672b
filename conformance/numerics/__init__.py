"""Element types, data recipes, error bounds and comparison. Knows no operation or backend."""
