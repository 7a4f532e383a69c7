"""What Ferrule needs of the operating system: libraries, child processes, fork and files."""
