"""The golden-part model as it runs: locate, align, and compare with what good parts showed."""
