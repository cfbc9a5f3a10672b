"""What a run found: the record, its folder, known defects, and every way to show them."""
