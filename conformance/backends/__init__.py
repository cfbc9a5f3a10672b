"""The systems under test. A backend runs algorithms; it never judges them."""
