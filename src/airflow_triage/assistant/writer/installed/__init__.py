"""What is installed here, read from source files. Nothing in this package imports what it reads."""
