"""Which pixels: a view turns one planned sample into arrays."""
