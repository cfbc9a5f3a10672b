"""Pure rewrites that bring a case into a form that a library accepts. They need no GPU."""
